from .ag_ui import to_ag_ui as to_ag_ui
from .ai_sdk import to_ai_sdk as to_ai_sdk
from .app import application as application, bearer as bearer
from .encoder import to_sse as to_sse
