from .memory import Memory as Memory
from .redis.group import Group as Group
from .redis.store import Redis as Redis
from .sqlite.store import SQLite as SQLite
from .urls import open as open
