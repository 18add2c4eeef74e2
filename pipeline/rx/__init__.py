"""The ties between RxPY and asyncio: buffering, iteration, `drain`, and the base of stateful operators."""
