def create(store, name, snapshot):
    return store.create(name, lambda log: log.compact([snapshot]))


async def snapshot_of(log):
    return b"".join([chunk async for chunk in log.snapshot()])
