"""How our stateful operators are written: a class with a method for each type that it cares about.

Dispatch is by table. Stages that are joined in one `operator` hand an item straight to the next
stage that wants its type, so a delta does not pay for the stages that ignore it.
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


class Routes(dict[type, Handler]):
    """Where an item of each type goes next. `fail` ends the subscription."""

    def __init__(self, find: Callable[[type], Handler], fail: Callable[[Exception], None]) -> None:
        self.find = find
        self.fail = fail

    def __missing__(self, kind: type) -> Handler:
        handler = self[kind] = self.find(kind)
        return handler


def on(*kinds: type) -> Callable[[F], F]:
    """Marks the method for these types and their subclasses. The nearest type wins."""

    def mark(method: F) -> F:
        vars(method)["kinds"] = kinds
        return method

    return mark


class Stage:
    """One subscription's state. An item that no method is marked for passes through."""

    def __init__(self, out: Routes) -> None:
        self.out = out

    def emit(self, item: object) -> None:
        self.out[type(item)](item)

    def close(self) -> None:
        """The source has ended, well or badly: emit what is still held."""

    def entrance(self) -> Handler:
        """Takes items of any type, as the first stage must."""
        routes = Routes(partial(Stage.route, self), self.out.fail)
        return lambda item: routes[type(item)](item)

    def route(self, kind: type) -> Handler:
        name = _method(self.__class__, kind)  # type: ignore[arg-type]
        return getattr(self, name) if name else self.out[kind]


@cache
def _method(stage: type, kind: type) -> str | None:
    names = {kind: name for name, method in vars(stage).items() for kind in getattr(method, "kinds", ())}
    return next((names[base] for base in kind.__mro__ if base in names), None)


def operator(*makers: Callable[[Routes], Stage]) -> Operator[Any, Any]:
    """A plain RxPY operator of these stages, in order."""

    def apply(source: Observable[Any]) -> Observable[Any]:
        def subscribe(observer: abc.ObserverBase[Any], scheduler: Any = None) -> abc.DisposableBase:
            routes = Routes(lambda _: observer.on_next, observer.on_error)
            stages: list[Stage] = []
            for make in reversed(makers):
                stages.insert(0, make(routes))
                routes = Routes(stages[0].route, observer.on_error)

            def end(error: Exception | None = None) -> None:
                try:
                    for stage in stages:
                        stage.close()
                except Exception as failure:
                    error = error or failure
                observer.on_error(error) if error else observer.on_completed()

            return source.subscribe(stages[0].entrance(), end, end, scheduler=scheduler)

        return Observable(subscribe)

    return apply
