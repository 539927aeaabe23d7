"""What APS will propose, and how it divides its caps between that, labelling and validation.

It is settled before any LM call. Both the estimate and the compile follow it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isqrt
from typing import Any, Self

import dspy

from aps_dspy.answers.certainty import CONFIDENCE
from aps_dspy.answers.field_vote import FieldVote
from aps_dspy.answers.reader import WORKING
from aps_dspy.inputs.clusters import cluster_count
from aps_dspy.labelling.runner import Runner
from aps_dspy.proposers.database import FIRST_INPUTS_PER_CLUSTER, Database, Sample, prompt_count
from aps_dspy.proposers.examples import shows_working, why_no_labels, with_labels
from aps_dspy.proposers.kinds import (
    MATCHED,
    WORKED,
    GoldExamples,
    LeaderOnModel,
    ModelForSteps,
    OtherExamples,
    OwnRuns,
    Proposer,
    RevisedPrompt,
    TeachersRuns,
    UsersOwn,
    VariantKind,
    WrittenPrompts,
)
from aps_dspy.proposers.local import LocalClassifier, has_closed_answers
from aps_dspy.proposers.meta_prompts import Approaches, answer_holds_working, approaches_for
from aps_dspy.proposers.task import MIN_INPUTS, Task
from aps_dspy.selection import Strategy
from aps_dspy.spending.spend import Stage
from aps_dspy.variants.student import output_names
from aps_dspy.variants.variant import LOCAL, ORIGINAL, Demos, Variant

INPUTS_PER_VARIANT = 3  # Each variant gets at least this many inputs for each variant that there is.
RUNS_PER_CLUSTER = 50  # The caps allow one more kind of input its own prompt for each this many runs.
TEACHER_SHARE, MAX_TEACHER_INPUTS = 0.1, 200
MAX_REVISING_INPUTS = 20
VALIDATION_SHARE = 0.25  # Of the cap, where labelling could use it all.
ANSWERING_SHARE = 0.6  # Of the cap, for the original's labels, where other variants need the rest.
TESTING_SHARE = 0.5  # The same under `max_loss`, where fewer inputs would mean a dearer policy.
# The first round takes about a quarter of the inputs. A kind too rare to show there can't be learned anyway.
FIRST_ROUND_SHARE, MIN_FIRST_ROUND_INPUTS = 0.25, 12
RUNS_PER_FIRST_INPUT = 40  # The same quarter of what the caps pay for, with about ten variants.


@dataclass(frozen=True, kw_only=True)
class Plan(Task):
    """A task, with how APS will go about it.

    Attributes:
        database: How prompts are written.
        strategy: How the policy is fitted.
        given: The user's own variants, the original first.
        proposal_set: The examples that variants are proposed from: all, or a run folder's earlier ones.
        writes_prompts: Whether an LM writes prompts.
        keeps_written_prompts: Whether `given` has the prompts that were written from this set before.
        shows_examples: Whether training examples may be shown.
        racing: Whether hopeless variants are dropped, and new ones proposed from the first outcomes.
        hosts: The keys of the models that get prompts and examples, with None for the student's own. They are
            tried on the first, and what works there on the others.
        local: Whether a classifier is trained. None leaves that to the program and its answers.
    """

    database: Database
    strategy: Strategy
    given: Sequence[Variant]
    proposal_set: list[dspy.Example]
    writes_prompts: bool
    keeps_written_prompts: bool
    shows_examples: bool
    racing: bool
    hosts: Sequence[str | None]
    local: bool | None

    # The variants.

    @cached_property
    def kinds(self) -> list[VariantKind]:
        """The kinds of variant in order of promise, cut where more would leave too few inputs."""
        kinds: list[VariantKind] = [UsersOwn(self.given)]
        if self.writes_prompts:
            count = self.database.count_prompts(self.clusters, self._usual_prompts)
            kinds.append(WrittenPrompts(count, self.database, self._approaches))
        kinds += self._first_examples()
        for kind in self._further_kinds():
            has_room = sum(len(each.placeholders(self.base)) for each in [*kinds, kind]) <= self._places
            is_the_aim = isinstance(kind, ModelForSteps) and self.strategy.saves and len(kind.steps) == 1
            if (has_room or is_the_aim) and (self._has_second_round or not kind.waits):
                kinds.append(kind)
        return kinds + [LocalClassifier(insisted=bool(self.local))] * self.trains_classifier

    @property
    def base(self) -> Variant:
        """What prompts and examples are added to."""
        return Variant(model=self.hosts[0] if self.hosts else None)

    @cached_property
    def trains_classifier(self) -> bool:
        """With no metric the answers are not known yet, so the classifier itself will look at them."""
        if self.local is not None:
            return self.local
        return self.strategy.agreement or has_closed_answers(self)

    @property
    def wants_logprobs(self) -> bool:
        """They can end a vote early. They say little after reasoning, or beside a stated confidence."""
        has_vote = self.strategy.voting == "learned" and (self.strategy.k > 1 or self.trains_classifier)
        has_other_signs = not self.description.outputs.keys().isdisjoint({*WORKING, CONFIDENCE})
        return has_vote and not has_other_signs and has_closed_answers(self)

    def _first_examples(self) -> Iterator[VariantKind]:
        if self._shows_gold:
            yield GoldExamples()
        if self._teacher_examples:
            yield TeachersRuns(self._teacher_examples)
        elif self.shows_examples and self._has_second_round and not self._shows_gold:
            yield OwnRuns()

    def _further_kinds(self) -> Iterator[VariantKind]:
        """Examples and models differ by tens of points, where instructions differ by a few."""
        has_only_gold = self._shows_gold and not self._teacher_examples
        adds_runs = has_only_gold and answer_holds_working(self.description, self.reader.extractor)
        # Which examples will lead is not known yet, so they are priced as worked ones wherever those may.
        priced = MATCHED if has_only_gold and not adds_runs else WORKED
        likely = priced if self.shows_examples else None
        if self.shows_examples or self.writes_prompts:
            yield from (LeaderOnModel(key, likely) for key in self.hosts[1:])
        yield from self._models_for_steps()
        if adds_runs:
            yield OwnRuns()  # Bare answers teach a model to skip its working.
        if self.shows_examples:
            yield OtherExamples(Demos(count=8, choice="matched"), priced.source)
        if self._shows_gold:
            yield GoldExamples(Demos(count=6, choice="cluster"))  # A provider can cache a fixed set.
        if self.shows_examples:
            yield OtherExamples(Demos(count=2, choice="matched"), priced.source)
        if self.writes_prompts and self.description.answer_takes_prompt:
            inputs = min(self.clusters * self.database.demonstrations, MAX_REVISING_INPUTS)
            yield RevisedPrompt(inputs, self._approaches.choices[0].ending, likely)
        if self._shows_gold:  # Their answers vary more than matched ones', which an able model can use.
            yield OtherExamples(Demos(count=12), priced.source)

    def _models_for_steps(self) -> Iterator[VariantKind]:
        """Each other model for one predictor, and then for all but one."""
        names = tuple(self.bindings.predictors_of(ORIGINAL))
        parts = [*((name,) for name in names), *(tuple(n for n in names if n != name) for name in names)]
        for steps in dict.fromkeys(parts) if len(names) > 1 and self.strategy.voting == "learned" else ():
            yield from (ModelForSteps(key, steps) for key in self.bindings.models)

    @cached_property
    def placeholders(self) -> list[Variant]:
        """One for each variant, and about as dear. The real ones are not made yet."""
        return [variant for kind in self.kinds for variant in kind.placeholders(self.base)]

    def dearest(self, count: int, variants: Sequence[Variant]) -> list[Variant]:
        """The `count` of these that cost the most to run."""

        def cost(variant: Variant) -> tuple[int, float, int]:
            stage = self.costs.runs("", 1, [variant])
            return stage.calls, stage.dollars or 0, stage.input_tokens

        return sorted(variants, key=cost, reverse=True)[:count]

    def paid(self, variants: Sequence[Variant]) -> list[Variant]:
        """Those whose runs are still to be paid for. With no metric, the original has answered already."""
        rest = list(variants)
        if self.strategy.agreement and ORIGINAL in rest:
            rest.remove(ORIGINAL)
        return rest

    def relabelled(self, trainset: list[dspy.Example], **changes: Any) -> Self:
        proposed = set(map(self.groups.input_id, self.proposal_set))
        proposal_set = [example for example in trainset if self.groups.input_id(example) in proposed]
        return super().relabelled(trainset, proposal_set=proposal_set or trainset, **changes)

    @property
    def awaits_examples(self) -> bool:
        """Whether examples will come from the first round's runs."""
        return any(isinstance(kind, OwnRuns) for kind in self.kinds)

    def notes_on_examples(self, has_examples: bool) -> Iterator[str]:
        """For the report of a compile that was to show examples, and could not use all that it was given."""
        if self.teacher and not self._teacher_examples:
            yield "The teacher was not run: a model that reasons natively is shown no working."
        if has_examples or not self.shows_examples:
            return
        if reason := why_no_labels(self.student, self.proposal_set):
            runs = (
                "The program's own successful runs could be, with a second round of labelling or a teacher."
            )
            if self._has_second_round or self.teacher:
                runs = "Too few of the program's runs succeeded to be shown in their place."
            yield f"No examples were shown. The gold answers can't be shown, since {reason}. {runs}"

    @property
    def _places(self) -> int:
        return isqrt((self.runs - self._answered) // INPUTS_PER_VARIANT)

    @property
    def _answered(self) -> int:
        """The inputs that the original labels. Under a dollar cap that is a guess, until it has done so."""
        if not self.strategy.agreement:
            return 0
        has_rivals = len(self.given) > 1 or self.writes_prompts or self.shows_examples
        return min(
            len(self.trainset) + len(self.valset), int(self.runs * (ANSWERING_SHARE if has_rivals else 1))
        )

    @property
    def after_answers(self) -> Stage:
        """With no metric, the dollars that the original's labels must leave for the other variants."""
        has_rivals = any(not variant.local for variant in self.paid(self.placeholders))
        return Stage("", 0, dollars=(1 - ANSWERING_SHARE) * (self.max_dollars or 0) * has_rivals)

    @property
    def _usual_prompts(self) -> int:
        """How many to write for inputs of one kind. The original and any examples take a place each."""
        prompts = min(prompt_count(self.runs), self._places - self.shows_examples)
        return max(prompts - 1, self.strategy.k - 1 - self.shows_examples, 1)

    @cached_property
    def _approaches(self) -> Approaches:
        return approaches_for(self.description, self.proposal_set, self.reader.extractor, self.strategy.saves)

    @cached_property
    def _shows_gold(self) -> bool:
        """Worked examples are better for a program that reasons. If none will come, the answers must do."""
        if not self.shows_examples:
            return False
        has_worked = self._shows_working and (self._has_second_round or bool(self.teacher))
        return bool(with_labels(self.student, self.proposal_set, partly=not has_worked))

    @cached_property
    def _shows_working(self) -> bool:
        return shows_working(self.bindings, self.proposal_set)

    @cached_property
    def _teacher_examples(self) -> list[dspy.Example]:
        """They come from the end, since labelling starts at the front."""
        count = min(max(int(TEACHER_SHARE * self.runs), MIN_INPUTS), MAX_TEACHER_INPUTS)
        return self.proposal_set[-count:] if self.teacher and self._shows_working else []

    # The inputs.

    @cached_property
    def clusters(self) -> int:
        """The inputs are grouped for the sake of prompts and examples, or where the user asks for it."""
        database, proposes = self.database, self.writes_prompts or self.shows_examples
        if not (proposes or database.clusters or database.inputs_per_cluster):
            return 1
        texts = database.texts(self.proposal_set, self.bindings.view)
        count = database.count_clusters(texts, self._usual_prompts, self.runs // RUNS_PER_CLUSTER * proposes)
        # Other wordings of an input don't make room for more clusters.
        return count if database.clusters else cluster_count(count, self._group_ids)

    @cached_property
    def newer_examples(self) -> list[dspy.Example]:
        """The training examples that are not in the proposal set."""
        earlier = set(map(id, self.proposal_set))
        return [example for example in self.trainset if id(example) not in earlier]

    @property
    def first_round_inputs(self) -> int:
        """How many inputs every variant is run on before any is dropped."""
        if not self.racing:
            return len(self.trainset)
        # It doesn't depend on the variants, so that adding one leaves the others' first round as it was.
        share = min(int(FIRST_ROUND_SHARE * len(self.proposal_set)), self.runs // RUNS_PER_FIRST_INPUT)
        return min(max(share, MIN_FIRST_ROUND_INPUTS, FIRST_INPUTS_PER_CLUSTER * self.clusters), self.inputs)

    def proposer(self, runner: Runner) -> Proposer:
        """Cluster the inputs, and get ready to make the variants."""
        spare_calls = self._spare_calls - self.validation.calls - self.merging.calls
        return Proposer(
            task=self,
            database=self.database,
            examples=self.proposal_set,
            sample=self._sample(),
            clusters=self.clusters,
            seed=self.strategy.seed,
            spare_calls=spare_calls,
            runner=runner,
            bindings=self.bindings,
            base=self.base,
        )

    def _sample(self) -> Sample:
        sample = self.database.sample(
            self.proposal_set,
            self.bindings.view,
            self.description,
            group_ids=self._group_ids,
            clusters=self.clusters,
            for_writer=self.writes_prompts or self.keeps_written_prompts,
            seed=self.strategy.seed,
        )
        if not self.newer_examples or self.database.inputs_per_cluster:
            return sample
        # The first round stays as it was, so its replies are found. Then new and old inputs mix.
        first = sample.to_label[: self.first_round_inputs] if self.racing else []
        in_first, seen = set(map(id, first)), set(map(id, sample.seen_by_writer))
        rest = [example for example in self.trainset if id(example) not in in_first]
        return sample._replace(to_label=first + sorted(rest, key=lambda example: id(example) in seen))

    @cached_property
    def _group_ids(self) -> list[str]:
        return [self.groups.group_id(example) for example in self.proposal_set]

    @property
    def _available_inputs(self) -> int:
        """How many inputs could be labelled if the caps allowed."""
        count, per_cluster = len(self.trainset), self.database.inputs_per_cluster
        return min(count, self.clusters * per_cluster) if per_cluster else count

    @property
    def _has_second_round(self) -> bool:
        return self.racing and self._available_inputs > MIN_FIRST_ROUND_INPUTS

    # The caps. Proposing costs what it costs, validation takes its share, and labelling gets the rest.

    @property
    def stages(self) -> tuple[Stage, ...]:
        return *self.proposing, self.labelling, self.validation, self.merging

    @cached_property
    def proposing(self) -> list[Stage]:
        count = self._answered
        answers = [self.costs.runs(f"ask the original for {count} labels", count)] if count else []
        return answers + [stage for kind in self.kinds for stage in kind.cost(self, self.base)]

    @cached_property
    def inputs(self) -> int:
        """How many are labelled if no variant is dropped. It raises if they are too few."""
        others = Stage.total("", [*self.proposing, self.validation, self.merging])
        return self.affordable_inputs(others, self.paid(self.placeholders), self._available_inputs)

    @cached_property
    def labelling(self) -> Stage:
        name = f"label {len(self.placeholders)} variants on {self.inputs} inputs"
        return self.costs.runs(name, self.inputs, self.paid(self.placeholders))

    @cached_property
    def validated(self) -> list[dspy.Example]:
        """The validation examples that are not in the training set, as far as the cap pays for them."""
        if not self.valset:
            return []
        trained = {self.groups.group_id(example) for example in self.trainset}
        unseen = [example for example in self.valset if self.groups.group_id(example) not in trained]
        share = TESTING_SHARE if self.strategy.max_loss else VALIDATION_SHARE
        share = int(share * self.runs * self.costs.calls_per_run)
        calls = min(max(self._calls_left_after(self._available_inputs), share), self._spare_calls)
        each = self.costs.runs("", 1, self._validated_variants).calls
        return unseen[: max(calls, 0) // each] if each else unseen

    @cached_property
    def validation(self) -> Stage:
        count = len(self.validated)
        return self.costs.runs(f"validate on {count} inputs", count, self._validated_variants)

    @cached_property
    def merged_answers(self) -> int:
        """How many answers, merged field by field, a judge may be asked to score: one for each input."""
        may_merge = self.strategy.may_vote_by_field(self.reader) and not self.strategy.share
        if not (may_merge and self.costs.metric_calls):
            return 0
        if not FieldVote.of(self.reader, self.student).is_declared(output_names(self.student)):
            return 0
        labelled = min(self._available_inputs, self.runs // len(self.placeholders))
        affordable = max(self._spare_calls - self.validation.calls, 0) // len(self.costs.metric_calls)
        return min(labelled + len(self.validated), affordable)

    @cached_property
    def merging(self) -> Stage:
        count = self.merged_answers
        return Stage.total(f"score {count} merged answers", self.costs.scoring(count))

    @cached_property
    def _validated_variants(self) -> list[Variant]:
        """The voters, the original, the best single variant, and what a budget is a share of."""
        rivals = 1 if self.strategy.max_loss else 3 if self.strategy.share else 2
        paid = self.dearest(self.strategy.k + rivals - self.strategy.agreement, self.paid(self.placeholders))
        return paid + [LOCAL] * (self.trains_classifier and LOCAL not in paid)

    @property
    def _spare_calls(self) -> int:
        """What is left once the fewest inputs that can teach anything are labelled."""
        return self._calls_left_after(min(MIN_INPUTS, self._available_inputs))

    def _calls_left_after(self, inputs: int) -> int:
        labelling = self.costs.runs("", inputs, self.paid(self.placeholders))
        return self.max_calls - sum(stage.calls for stage in self.proposing) - labelling.calls
