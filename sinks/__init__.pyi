from .base import Callback as Callback
from .console import Console as Console
from .jsonl import JsonLines as JsonLines
from .log import Log as Log, Redis as Redis
from .otel import OpenTelemetry as OpenTelemetry
from .state import State as State
from .webhook import Webhook as Webhook
