from .memory import Memory as Memory
from .urls import open as open
