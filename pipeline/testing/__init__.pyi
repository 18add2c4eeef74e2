from . import tools as tools
from .calls import Reply as Reply, Request as Request
from .isolated import offline as offline, scripted_process as scripted_process
from .model import ScriptedModel as ScriptedModel
from .scripted import ScriptedServer as ScriptedServer, scripted_server as scripted_server
from .steps import Drop as Drop, Refusal as Refusal, Stall as Stall, Step as Step, Tokens as Tokens
