"""The ties between RxPY and asyncio: buffering, iteration, retries, and the base of stateful operators."""
