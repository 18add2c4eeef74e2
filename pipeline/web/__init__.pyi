from .ag_ui import to_ag_ui as to_ag_ui
from .ai_sdk import to_ai_sdk as to_ai_sdk
from .call import MayView as MayView, MayWatch as MayWatch
from .encoder import Chunk as Chunk, Pause as Pause, to_sse as to_sse
from .servers.aiohttp import application as application
from .servers.starlette import asgi as asgi
from .service import HasHeaders as HasHeaders, Identify as Identify, bearer as bearer
