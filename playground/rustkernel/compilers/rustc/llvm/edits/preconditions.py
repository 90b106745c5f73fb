"""Gathers the proofs about one loop into the test that goes before it."""

from collections.abc import Iterator

from rustkernel.compilers.rustc.llvm.analysis import conditions
from rustkernel.compilers.rustc.llvm.analysis.cfg import Condition, ControlFlow, Loop
from rustkernel.compilers.rustc.llvm.analysis.prover import Proof, Prover, combine
from rustkernel.compilers.rustc.llvm.edits import evaluation
from rustkernel.compilers.rustc.llvm.ir import Block, Builder, Instruction, Value


class Precondition:
    def __init__(self, cfg: ControlFlow, loop: Loop) -> None:
        self.cfg, self.loop, self.prover = cfg, loop, Prover(cfg, loop)
        self._proofs: dict[tuple[Condition, ...], Proof] = {(): Proof()}
        """By the invariant conditions without which the claims' blocks do not run."""

    @property
    def is_short(self) -> bool:
        return sum(len(one.terms) for proof in self._proofs.values() for clause in proof.clauses for one in clause) <= 8

    def add(self, proof: Proof | None, block: Block) -> bool:
        """Makes a claim about a block hold whenever the test passes. Returns False if the claim has no proof."""
        guards = tuple(self._invariant_guards(block))
        if total := combine([self._proofs.get(guards, Proof()), proof]):
            self._proofs[guards] = total
        return total is not None

    def add_if_free(self, proof: Proof | None, block: Block) -> bool:
        """Adds a claim only if the test would not become stricter."""
        known = self._proofs[()].clauses | self._proofs.get(tuple(self._invariant_guards(block)), Proof()).clauses
        is_free = proof is not None and all(evaluation.is_implied(clause, known) for clause in proof.clauses)
        return is_free and self.add(proof, block)

    def add_inductions(self) -> list[Instruction]:
        """Makes sure that no counter that a proof relies on ever wraps, and returns their increments."""
        premises = frozenset(one for proof in self._proofs.values() for one in proof.premises if one.increment)
        is_proved = self.add(self.prover.close(Proof(premises=premises)), self.loop.header)
        return [premise.increment for premise in premises if premise.increment and is_proved]

    def test(self) -> Value:
        """Writes the test at the end of the loop's preheader."""
        build = Builder.before(self.loop.preheader.terminator).located_at(self.loop.latch.terminator)
        function = self.loop.header.function
        order = {value: rank for rank, value in enumerate([*function.parameters, *function.instructions])}
        tests = []
        for guards, proof in self._proofs.items():
            invariants = sorted(proof.conditions, key=lambda one: (order.get(one.value, -1), one.holds))
            parts = [evaluation.truth(build, condition) for condition in invariants]
            parts.append(evaluation.test(build, proof, self.prover.expressions))
            skips = [evaluation.truth(build, guard.negated()) for guard in guards]
            tests.append(evaluation.disjunction(build, [evaluation.conjunction(build, parts), *skips]))
        return evaluation.conjunction(build, tests)

    def _invariant_guards(self, block: Block) -> Iterator[Condition]:
        """In `if has_bias { sum += bias[k] }`, a launch with no bias may pass an empty array."""
        for dominator in self.cfg.dominators(block):
            if dominator == self.loop.header:
                return
            if condition := self.cfg.entry_condition(dominator):
                yield from (part for part in conditions.conjuncts(condition) if not self.loop.varies(part.value))
