from .memory import Memory as Memory
from .redis.store import Redis as Redis
from .sqlite.store import SQLite as SQLite
from .urls import open as open
