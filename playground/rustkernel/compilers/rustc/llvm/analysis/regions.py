"""Finds the code without loops or barriers that follows a branch, and the conditions under which its blocks run."""

from collections.abc import Iterable

from rustkernel.compilers.rustc.llvm.analysis.cfg import Condition, ControlFlow, can_be_copied
from rustkernel.compilers.rustc.llvm.ir import Block

RARELY_RUN = "rustkernel.rarely_run"
"""Metadata on a check's branch, which keeps the check out of any region."""

# The tests of a longer region would hold too many indices in registers at once.
_MAX_CHECKS = 32
_MAX_BLOCKS = 100


class Region:
    """The branch that ends `start`, and blocks that can be reached only through it. Checks are assumed to pass."""

    def __init__(self, cfg: ControlFlow, start: Block) -> None:
        self._cfg, self._start = cfg, start
        self.blocks = [start]
        self.checks: dict[Block, Condition] = {}
        self.arm = {start: start}
        """For each block, the first block that runs exactly when it does."""
        pending = set(self._add(start))
        while pending and len(self.checks) < _MAX_CHECKS and len(self.blocks) < _MAX_BLOCKS:
            pending.remove(block := min(pending, key=cfg.rank.__getitem__))
            is_inside = block not in self.arm and all(source in self.arm for source in cfg.predecessors[block])
            if is_inside and all(map(can_be_copied, block.instructions)):
                dominator = cfg.dominator[block]
                self.arm[block] = self.arm[dominator] if self._always_leads_to(dominator, block) else block
                self.blocks.append(block)
                pending.update(self._add(block))

    def count_checks(self, arm: Block) -> int:
        return sum(self.arm[block] == arm for block in self.checks)

    def guard(self, arm: Block) -> Condition | None:
        """Returns the condition under which an arm runs, if one branch that always runs decides that."""
        is_outermost = arm != self._start and self.arm[self._cfg.dominator[arm]] == self._start
        return self._cfg.entry_condition(arm) if is_outermost else None

    def common_dominator(self, blocks: Iterable[Block]) -> Block:
        shared = set.intersection(*(set(self._cfg.dominators(block)) for block in blocks))
        return max(shared, key=self._cfg.rank.__getitem__)

    def up_to(self, ends: Iterable[Block]) -> list[Block]:
        """Returns the blocks from which any of `ends` can be reached, and the panics that those lead to."""
        cfg, found, pending = self._cfg, {self._start}, list(ends)
        while pending:
            if (block := pending.pop()) not in found:
                found.add(block)
                pending += cfg.predecessors[block]
        pending = [successor for block in found for successor in cfg.successors[block]]
        while pending:
            if (block := pending.pop()) in cfg.panicking and block not in found:
                found.add(block)
                pending += cfg.successors[block]
        return cfg.sorted(found)

    def _add(self, block: Block) -> list[Block]:
        if (check := self._cfg.check(block)) and block.terminator.metadata(RARELY_RUN) is None:
            self.checks[block] = check
        return self._following(block)

    def _following(self, block: Block) -> list[Block]:
        return [successor for successor in self._cfg.successors[block] if successor not in self._cfg.panicking]

    def _always_leads_to(self, source: Block, target: Block) -> bool:
        seen, pending = {target}, self._following(source)
        while pending:
            if (block := pending.pop()) not in seen:
                if block not in self.arm or block == self._start or not self._cfg.successors[block]:
                    return False
                seen.add(block)
                pending += self._following(block)
        return True
