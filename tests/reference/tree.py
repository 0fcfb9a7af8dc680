"""A Huffman tree of linked nodes, built with a priority queue."""

import heapq
from dataclasses import dataclass


@dataclass
class Node:
    row: int | None = None
    parent: Node | None = None
    is_right: bool = False


def compute_huffman_paths(counts):
    """Return the (output row, is right child) pairs of each leaf, from the leaf to the root."""
    leaves = [Node() for _ in counts]
    # Ties go to inner nodes in order of creation, and then to leaves in reverse order.
    queue = [(count, 1, -i, leaves[i]) for i, count in enumerate(counts)]
    heapq.heapify(queue)
    for row in range(len(counts) - 1):
        left, right, inner = heapq.heappop(queue), heapq.heappop(queue), Node(row)
        left[3].parent = right[3].parent = inner
        right[3].is_right = True
        heapq.heappush(queue, (left[0] + right[0], 0, row, inner))

    def get_path(node):
        if node.parent is None:
            return []
        return [(node.parent.row, node.is_right), *get_path(node.parent)]

    return [get_path(leaf) for leaf in leaves]
