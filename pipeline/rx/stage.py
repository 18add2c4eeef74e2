"""How our stateful operators are written: a class with a method for each type that it cares about.

    class CountSteps(Stage):
        @on(StepStarted)
        def _step(self, event: StepStarted) -> None:
            ...
            self.emit(event)

    count_steps = operator(CountSteps)

Stages joined in one `operator` hand each item straight to the next stage that wants its type. A delta
therefore costs nothing in the stages that ignore deltas.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

from reactivex import Observable, abc

A = TypeVar("A")
B = TypeVar("B")
F = TypeVar("F", bound=Callable[..., None])
Handler = Callable[[Any], None]
Operator = Callable[[Observable[A]], Observable[B]]

_marks: dict[object, tuple[type, ...]] = {}  # by method. A compiled one has no room for an attribute.


class Routes(dict[type, Handler]):
    """The handler that an item of each type goes to next, which `find` looks up on first use.

    `fail` ends the subscription with an error.
    """

    def __init__(self, find: Callable[[type], Handler], fail: Callable[[Exception], None]) -> None:
        self.find = find
        self.fail = fail

    def __missing__(self, kind: type) -> Handler:
        handler = self[kind] = self.find(kind)
        return handler


def on(*kinds: type) -> Callable[[F], F]:
    """Marks a method as the handler of these types and their subclasses. The most specific mark wins."""

    def mark(method: F) -> F:
        _marks[method] = kinds
        return method

    return mark


class Stage:
    """One subscription's state. An item that no method is marked for passes through."""

    def __init__(self, out: Routes) -> None:
        self.out = out

    def emit(self, item: object) -> None:
        """Sends an item on to the next stage that wants it."""
        self.out[type(item)](item)

    def close(self) -> None:
        """Called when the source completes or fails, so that the stage can emit what it still holds."""

    def entrance(self) -> Handler:
        """Returns a handler for items of every type, which the first stage of an operator needs."""
        routes = Routes(partial(Stage.route, self), self.out.fail)
        return lambda item: routes[type(item)](item)

    def route(self, kind: type) -> Handler:
        """Returns this stage's handler for a type or, if it has none, that of a later stage."""
        name = _method(self.__class__, kind)  # type: ignore[arg-type]
        return getattr(self, name) if name else self.out[kind]


@cache
def _method(stage: type, kind: type) -> str | None:
    methods = {name: member for name, member in vars(stage).items() if callable(member)}
    names = {kind: name for name, method in methods.items() for kind in _marks.get(method, ())}
    return next((names[base] for base in kind.__mro__ if base in names), None)


def operator(*makers: Callable[[Routes], Stage]) -> Operator[Any, Any]:
    """Returns a plain RxPY operator that runs these stages in order, with new ones for each subscription."""

    def apply(source: Observable[Any]) -> Observable[Any]:
        def subscribe(observer: abc.ObserverBase[Any], scheduler: Any = None) -> abc.DisposableBase:
            on_next, on_error = observer.on_next, observer.on_error
            routes = Routes(lambda _: on_next, on_error)
            stages: list[Stage] = []
            for make in reversed(makers):
                stages.insert(0, make(routes))
                routes = Routes(stages[0].route, on_error)

            def end(error: Exception | None = None) -> None:
                try:
                    for stage in stages:
                        stage.close()
                except Exception as failure:
                    error = error or failure
                if error:
                    on_error(error)
                else:
                    observer.on_completed()

            return source.subscribe(stages[0].entrance(), end, end, scheduler=scheduler)

        return Observable(subscribe)

    return apply
