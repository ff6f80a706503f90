"""The kernels that sort waiting samples into rounds, at a cost per sample that does not grow with the network.

Samples are rows of `slots`, in order of arrival, and each node's form a linked list. The nodes that have a
sample waiting are in a binary heap by the tick of their first. Nodes that come in a row with one tick share an
entry of the heap, as a chain of siblings, so a round of all nodes costs one push and one pop.
Nothing here allocates, so Numba's counting of references, which would take most of the time, is off.
"""

from sensorfit_kernels.estimator import NO_TICK, Indices
from sensorfit_kernels.jit.compiling import kernel
from sensorfit_kernels.jit.rows import inner

NODE, TICK, ARRIVAL, NEXT = range(4)  # columns of `slots`
FIRST, LAST, ACTIVE, SIBLING = range(4)  # columns of `queues`, which has a row per node
HEAP_SIZE, SILENT, OPEN_TAIL, OPEN_TICK, OLDEST, ROUNDS, LATEST = range(7)  # `counts`
# SILENT counts the active nodes with an empty queue. LATEST is the last arrival to have reached the head of one.
NONE, TAKEN = -1, -2


@kernel(inline="always")
def _offer(queues: Indices, heap: Indices, counts: Indices, node: int, tick: int) -> None:
    """Put a node into the heap by the tick of its first sample."""
    queues[node, SIBLING] = NONE
    if counts[OPEN_TAIL] != NONE and counts[OPEN_TICK] == tick:
        queues[counts[OPEN_TAIL], SIBLING] = node
    else:
        at = counts[HEAP_SIZE]
        counts[HEAP_SIZE] += 1
        while at > 0 and heap[(at - 1) // 2, 0] > tick:
            heap[at, 0], heap[at, 1] = heap[(at - 1) // 2, 0], heap[(at - 1) // 2, 1]
            at = (at - 1) // 2
        heap[at, 0], heap[at, 1] = tick, node
    counts[OPEN_TAIL], counts[OPEN_TICK] = node, tick


@inner
def _pop(queues: Indices, heap: Indices, counts: Indices, tick: int, members: Indices, end: int) -> int:
    """Append the nodes at the top of the heap that have this tick to `members`, and return its new end."""
    while counts[HEAP_SIZE] and heap[0, 0] == tick:
        node = heap[0, 1]
        while node != NONE:
            members[end] = node
            end += 1
            node = queues[node, SIBLING]
        counts[HEAP_SIZE] -= 1
        size, at = counts[HEAP_SIZE], 0
        while 2 * at + 1 < size:
            child = 2 * at + 1
            child += child + 1 < size and heap[child + 1, 0] < heap[child, 0]
            if heap[child, 0] >= heap[size, 0]:
                break
            heap[at, 0], heap[at, 1] = heap[child, 0], heap[child, 1]
            at = child
        heap[at, 0], heap[at, 1] = heap[size, 0], heap[size, 1]
    if counts[OPEN_TICK] == tick:
        counts[OPEN_TAIL] = NONE
    return end


@inner
def _close(
    slots: Indices, queues: Indices, heap: Indices, counts: Indices, order: Indices, starts: Indices, end: int
) -> None:
    """Make a round of the nodes at the end of `order`: sort them, and put each one's first slot in its place."""
    start = starts[counts[ROUNDS]]
    gap = 0
    for at in range(start + 1, end):
        if order[at - 1] > order[at]:
            gap = (end - start) // 3 + 1
    while gap:  # Shell sort; a round that follows a sorted one is sorted already
        for at in range(start + gap, end):
            node = order[at]
            while at - gap >= start and order[at - gap] > node:
                order[at] = order[at - gap]
                at -= gap
            order[at] = node
        gap = (gap + 1) // 3
    for at in range(start, end):
        node = order[at]
        order[at] = slot = queues[node, FIRST]
        queues[node, FIRST] = following = slots[slot, NEXT]
        slots[slot, NEXT] = TAKEN
        if following == NONE:
            counts[SILENT] += queues[node, ACTIVE]
        else:
            _offer(queues, heap, counts, node, slots[following, TICK])
            counts[LATEST] = max(counts[LATEST], slots[following, ARRIVAL])
    while counts[OLDEST] < len(slots) and slots[counts[OLDEST], NEXT] == TAKEN:
        counts[OLDEST] += 1
    counts[ROUNDS] += 1
    starts[counts[ROUNDS]] = end


@kernel(_nrt=False)
def enqueue(
    slots: Indices,
    queues: Indices,
    heap: Indices,
    counts: Indices,
    order: Indices,
    starts: Indices,
    ready: Indices,
    slot: int,
    message_ends: Indices,
) -> None:
    """Queue the slots from `slot` on. After each message, close rounds for as long as no active node is silent.

    `ready` gets the arrival that completed each round, which is the same wherever the messages end.
    """
    for message_end in message_ends:
        while slot < message_end:
            node = slots[slot, NODE]
            if queues[node, FIRST] == NONE:
                queues[node, FIRST] = slot
                counts[SILENT] -= queues[node, ACTIVE]
                queues[node, ACTIVE] = 1
                _offer(queues, heap, counts, node, slots[slot, TICK])
                counts[LATEST] = slots[slot, ARRIVAL]
            else:
                slots[queues[node, LAST], NEXT] = slot
            queues[node, LAST] = slot
            slot += 1
        while counts[HEAP_SIZE] and not counts[SILENT]:
            tick = heap[0, 0]
            end = _pop(queues, heap, counts, tick, order, starts[counts[ROUNDS]])
            if tick == NO_TICK:
                end = _pop(queues, heap, counts, heap[0, 0], order, end)
            ready[counts[ROUNDS]] = counts[LATEST]
            _close(slots, queues, heap, counts, order, starts, end)


@kernel(_nrt=False)
def force(
    slots: Indices,
    queues: Indices,
    heap: Indices,
    counts: Indices,
    order: Indices,
    starts: Indices,
    arrivals: int,
    parked: Indices,
) -> None:
    """Close rounds until the first `arrivals` samples are gone, each at the smallest tick of an overdue head."""
    parked_count, parked_tick = 0, NO_TICK  # heads that may wait on, though their ticks are smaller
    while True:
        done = counts[OLDEST] == len(slots) or slots[counts[OLDEST], ARRIVAL] >= arrivals
        end = starts[counts[ROUNDS]]
        if not done and heap[0, 0] == NO_TICK:
            end = _pop(queues, heap, counts, heap[0, 0], order, end)
        if parked_count and (done or (counts[HEAP_SIZE] and heap[0, 0] <= parked_tick)):
            for node in parked[:parked_count]:
                _offer(queues, heap, counts, node, slots[queues[node, FIRST], TICK])
            parked_count = 0
        if done:
            return
        while counts[HEAP_SIZE]:
            tick = heap[0, 0]
            stop = _pop(queues, heap, counts, tick, order, end)
            overdue = False
            for node in order[end:stop]:
                overdue |= slots[queues[node, FIRST], ARRIVAL] < arrivals
            if overdue:
                end = stop
                break
            for node in order[end:stop]:
                parked[parked_count] = node
                parked_count += 1
            parked_tick = tick
        _close(slots, queues, heap, counts, order, starts, end)
