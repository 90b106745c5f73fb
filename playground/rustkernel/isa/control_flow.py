"""Finds the order and the loops of a control-flow graph. Basic blocks are numbered, and block 0 is the entry."""

import functools
from collections.abc import Sequence

Graph = Sequence[Sequence[int]]
"""The successors of each basic block."""


def reverse_postorder(successors: Graph) -> list[int]:
    """Returns the reachable blocks, ordered so that each comes before its successors, except along back edges."""
    visited, postorder = {0}, []
    stack = [(0, iter(reversed(successors[0])))]
    while stack:
        block, remaining = stack[-1]
        successor = next((candidate for candidate in remaining if candidate not in visited), None)
        if successor is None:
            postorder.append(block)
            stack.pop()
        else:
            visited.add(successor)
            stack.append((successor, iter(reversed(successors[successor]))))
    return postorder[::-1]


def loops(successors: Graph) -> dict[int, set[int]]:
    """Returns the blocks of each loop, by the loop's header. An outer loop comes before the loops inside it."""
    rank = {block: position for position, block in enumerate(reverse_postorder(successors))}
    predecessors: dict[int, list[int]] = {block: [] for block in rank}
    for block in rank:
        for successor in successors[block]:
            predecessors[successor].append(block)
    bodies = {}
    for header in rank:
        # The search goes backwards from the latches, which are the blocks that branch back to the header.
        pending = [block for block in predecessors[header] if rank[block] >= rank[header]]
        if pending:
            bodies[header] = body = {header}
            while pending:
                block = pending.pop()
                if block not in body and rank[block] > rank[header]:
                    body.add(block)
                    pending += predecessors[block]
    return bodies


def joins(successors: Graph) -> dict[int, int]:
    """Returns each block's immediate post-dominator: the first block that all paths from it to the end go through.

    A block has no entry if its paths meet only at the end, or never get there.
    """
    # This is Cooper, Harvey and Kennedy's algorithm. Node 0 is the end, and node N + 1 is block N.
    following = [[], *([target + 1 for target in targets] or [0] for targets in successors)]
    preceding: list[list[int]] = [[] for _ in following]
    for node, targets in enumerate(following):
        for target in targets:
            preceding[target].append(node)
    rank = {node: position for position, node in enumerate(reverse_postorder(preceding))}
    parent, previous = {0: 0}, None

    def meet(first: int, second: int) -> int:
        while first != second:
            first, second = (parent[first], second) if rank[first] > rank[second] else (first, parent[second])
        return first

    while parent != previous:
        previous = parent.copy()
        for node in filter(None, rank):
            parent[node] = functools.reduce(meet, (target for target in following[node] if target in parent))
    return {node - 1: join - 1 for node, join in parent.items() if join}
