from . import operators as operators, sinks as sinks, stores as stores
from .client.api.base import Reject as Reject
from .client.api.ids import new_prompt_id as new_prompt_id
from .client.budget import Budget as Budget
from .client.functions.answers import OutputError as OutputError
from .client.functions.function import ToolError as ToolError
from .client.inputs.commands import Command as Command
from .client.inputs.files import File as File, Files as Files
from .client.inputs.mcp import LocalMcp as LocalMcp, Mcp as Mcp, RemoteMcp as RemoteMcp
from .client.inputs.skills import ListedSkill as ListedSkill, Skill as Skill
from .client.launch.environment import Config as Config, Env as Env
from .client.launch.launch import available as available, launch as launch
from .client.launch_options import LaunchOptions as LaunchOptions
from .client.options import Price as Price, RunOptions as RunOptions
from .client.permissions.rules import Effect as Effect, Permissions as Permissions, Rule as Rule
from .client.run.handlers import Answers as Answers, OnApproval as OnApproval, OnQuestion as OnQuestion
from .client.run.run import Run as Run
from .client.server import Server as Server, Worktree as Worktree, connect as connect
from .client.session import Session as Session
from .collector.collect import collect as collect
from .errors import (
    AuthError as AuthError,
    ConflictError as ConflictError,
    CursorError as CursorError,
    Error as Error,
    FormatError as FormatError,
    LaunchError as LaunchError,
    MarksError as MarksError,
    OptionError as OptionError,
    RevertError as RevertError,
    ServerError as ServerError,
    SinkError as SinkError,
    SlowConsumerError as SlowConsumerError,
    StoreError as StoreError,
    WebhookError as WebhookError,
)
from .events.codec import (
    from_dict as from_dict,
    from_json as from_json,
    to_dict as to_dict,
    to_json as to_json,
)
from .events.content import (
    Answer as Answer,
    Block as Block,
    Choice as Choice,
    Failure as Failure,
    FileChange as FileChange,
    InnerCall as InnerCall,
    Question as Question,
    Scope as Scope,
    Status as Status,
    TextBlock as TextBlock,
    ThinkingBlock as ThinkingBlock,
    Todo as Todo,
    TodoListBlock as TodoListBlock,
    ToolResultBlock as ToolResultBlock,
    ToolUseBlock as ToolUseBlock,
)
from .events.prices import Prices as Prices, PriceTable as PriceTable, Rate as Rate
from .events.rows import (
    SessionPage as SessionPage,
    SessionQuery as SessionQuery,
    SessionRow as SessionRow,
    SessionSort as SessionSort,
    SessionStatus as SessionStatus,
    SpendGroup as SpendGroup,
    SpendQuery as SpendQuery,
    SpendRow as SpendRow,
)
from .events.times import Moment as Moment
from .events.types import (
    ApprovalRequested as ApprovalRequested,
    ApprovalSettled as ApprovalSettled,
    Ask as Ask,
    AssistantMessage as AssistantMessage,
    BaseEvent as BaseEvent,
    Compaction as Compaction,
    Custom as Custom,
    Delta as Delta,
    ErrorEvent as ErrorEvent,
    Event as Event,
    Result as Result,
    Retry as Retry,
    RunStarted as RunStarted,
    Settled as Settled,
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
    ToolOutput as ToolOutput,
    ToolResult as ToolResult,
    ToolUse as ToolUse,
    TurnEnded as TurnEnded,
    TurnStarted as TurnStarted,
    Ui as Ui,
    UnknownEvent as UnknownEvent,
    UsageEvent as UsageEvent,
    UserInputRequest as UserInputRequest,
    UserInputSettled as UserInputSettled,
    UserMessage as UserMessage,
    WarningEvent as WarningEvent,
)
from .events.usage import Usage as Usage
from .protocol.frames import Frame as Frame
from .rx.bridge import iterate as iterate
from .sinks.base import Sink as Sink
from .sinks.drain import drain as drain
from .sources.chunks import parse as parse
from .sources.database.playback import Progress as Progress
from .sources.database.reports import History as History
from .sources.file import from_file as from_file
from .sources.history import from_history as from_history
from .sources.http import from_sse as from_sse
from .storage.backend import Backend as Backend
from .storage.base import Store as Store
from .storage.index.table import IndexTable as IndexTable, IndexWork as IndexWork
from .storage.index.update import (
    Facts as Facts,
    index_events as index_events,
    unindex_stream as unindex_stream,
)
from .storage.notify import Notifier as Notifier
from .storage.prune import Pruned as Pruned
from .storage.sessions import Binding as Binding, Sessions as Sessions, SessionState as SessionState
from .storage.types import (
    Append as Append,
    Entry as Entry,
    Head as Head,
    Page as Page,
    Record as Record,
    StreamState as StreamState,
)

__version__: str
