from . import operators as operators, sinks as sinks, stores as stores
from .codec import from_dict as from_dict, from_json as from_json, to_dict as to_dict, to_json as to_json
from .drain import drain as drain
from .errors import (
    AuthError as AuthError,
    ConflictError as ConflictError,
    CursorError as CursorError,
    Error as Error,
    FormatError as FormatError,
    LaunchError as LaunchError,
    OptionError as OptionError,
    ServerError as ServerError,
    SinkError as SinkError,
    SlowConsumerError as SlowConsumerError,
    StoreError as StoreError,
)
from .events import (
    ApprovalRequested as ApprovalRequested,
    ApprovalSettled as ApprovalSettled,
    AssistantMessage as AssistantMessage,
    Compaction as Compaction,
    Delta as Delta,
    ErrorEvent as ErrorEvent,
    Event as Event,
    Result as Result,
    Retry as Retry,
    RunStarted as RunStarted,
    SkillInvoked as SkillInvoked,
    StepStarted as StepStarted,
    SubagentCompleted as SubagentCompleted,
    SubagentLinked as SubagentLinked,
    SubagentStarted as SubagentStarted,
    TextDelta as TextDelta,
    Thinking as Thinking,
    Title as Title,
    TodoListUpdated as TodoListUpdated,
    ToolInputStarted as ToolInputStarted,
    ToolResult as ToolResult,
    ToolUse as ToolUse,
    TurnEnded as TurnEnded,
    TurnStarted as TurnStarted,
    Ui as Ui,
    UsageEvent as UsageEvent,
    UserInputRequest as UserInputRequest,
    UserInputSettled as UserInputSettled,
    WarningEvent as WarningEvent,
)
from .flow import iterate as iterate
from .frames import Frame as Frame
from .opencode.client import Reject as Reject
from .opencode.files import File as File
from .opencode.ids import new_prompt_id as new_prompt_id
from .opencode.launch import available as available, launch as launch
from .opencode.mcp import LocalMcp as LocalMcp, RemoteMcp as RemoteMcp
from .opencode.options import RunOptions as RunOptions
from .opencode.permissions import Rule as Rule
from .opencode.run import Run as Run
from .opencode.server import Server as Server, connect as connect
from .opencode.skills import Skill as Skill
from .prices import Prices as Prices, Rate as Rate
from .sessions import Binding as Binding, Sessions as Sessions, SessionState as SessionState
from .sink import Sink as Sink
from .sources.chunks import parse as parse
from .sources.file import from_file as from_file
from .sources.http import from_sse as from_sse
from .store import Store as Store
from .stored import Entry as Entry, Head as Head, Record as Record
from .usage import Usage as Usage
from .values import (
    Choice as Choice,
    Failure as Failure,
    InnerCall as InnerCall,
    Question as Question,
    Scope as Scope,
    TextBlock as TextBlock,
    ThinkingBlock as ThinkingBlock,
    Todo as Todo,
    TodoListBlock as TodoListBlock,
    ToolResultBlock as ToolResultBlock,
    ToolUseBlock as ToolUseBlock,
)
