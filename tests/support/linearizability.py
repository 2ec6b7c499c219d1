"""Checks that a history of concurrent calls on one key is linearizable: that the calls could have
taken effect one at a time, each between its start and its end."""

import dataclasses
import heapq


@dataclasses.dataclass(frozen=True)
class Call:
    began: float
    ended: float
    name: str
    arguments: dict
    result: object


def outcome(call, held):
    """Returns the result of `call` on a key that holds `held`, and the key's new value."""
    given = call.arguments
    if call.name == "get":
        return held, held
    if call.name == "set":
        return None, given["value"]
    if call.name == "add":
        return int(held) + given["delta"], str(int(held) + given["delta"])
    after = given["desired"] if held == given["expected"] else held
    return [held == given["expected"], after], after


def is_linearizable(calls, initial):
    """Goes through the calls in time order, and keeps every state that they allow so far. The
    history is linearizable if some state is always left.

    A state is the key's value, and the set of unfinished calls that have already taken effect.
    """
    states = {(initial, frozenset())}
    under_way = []
    waiting = sorted(range(len(calls)), key=lambda i: calls[i].began, reverse=True)
    while waiting or under_way:
        if waiting and (not under_way or calls[waiting[-1]].began <= under_way[0][0]):
            heapq.heappush(under_way, (calls[waiting[-1]].ended, waiting.pop()))
            continue
        unexplored = list(states)
        while unexplored:
            held, applied = unexplored.pop()
            for _, index in under_way:
                result, after = outcome(calls[index], held)
                state = (after, applied | {index})
                if index not in applied and result == calls[index].result and state not in states:
                    states.add(state)
                    unexplored.append(state)
        _, ending = heapq.heappop(under_way)
        states = {(held, applied - {ending}) for held, applied in states if ending in applied}
        if not states:
            return False
    return True
