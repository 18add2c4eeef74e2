from . import tools as tools
from .calls import Reply as Reply, Request as Request
from .fake.server import FakeServer as FakeServer
from .invariants import assert_invariants as assert_invariants
from .isolated import Process as Process, offline as offline, scripted_process as scripted_process
from .model import ScriptedModel as ScriptedModel
from .scripted import ScriptedServer as ScriptedServer, scripted_server as scripted_server
from .steps import Drop as Drop, Refusal as Refusal, Stall as Stall, Step as Step, Tokens as Tokens
from .store_contract import StoreContract as StoreContract
from .story import Recording as Recording, Story as Story
from .strategies import disturbed as disturbed, gaps as gaps, recordings as recordings, stories as stories
from .tools import ToolCall as ToolCall
from .truth import Account as Account, Truth as Truth, Used as Used
