"""Three classifiers that call no model: the majority label, nearest neighbour and a linear support vector machine.

They have no settings, and the same examples always give the same answers. The limits below bound their time and memory.
"""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from metaharness.core.records import Json
from metaharness.promotion.text_vectors import vectorise
from metaharness.tasks.text import normalise, texts_of

MAJORITY = "majority label"
NEAREST_NEIGHBOUR = "nearest neighbour"
LINEAR = "linear classifier"

_MAX_ROWS = 20_000
_MAX_CHARACTERS = 6_000_000  # of all the train inputs that are read
_LEAST_CHARACTERS = 2000  # that are read of each text; beyond that, rows are left out instead
_CELL_CHARACTERS = 10  # what a cell counts as, besides its text
_MAX_LABELS = 1000  # for the linear classifier
_MAX_WEIGHTS = 25_000_000  # terms times labels
_MAX_SIMILARITIES = 2_000_000  # that are in memory at once
_MAX_EPOCHS = 10
_TOLERANCE = 0.05


@dataclass(frozen=True)
class Predictions:
    """Each classifier's answers, by its name. `notes` tell the user what a limit left out."""

    answers: dict[str, list[str]]
    notes: list[str]


def predict(train_inputs: Sequence[Json], train_labels: Sequence[str], inputs: Sequence[Json]) -> Predictions:
    """Fit each classifier on the train examples, of which there must be at least one, and label `inputs`."""
    # Labels that differ in case or spacing are one label. The commonest comes first, so it wins every tie.
    keys = [normalise(label) for label in train_labels]
    spellings = dict(zip(keys, train_labels, strict=True))
    rank = {key: place for place, (key, _) in enumerate(Counter(keys).most_common())}
    labels = [spellings[key] for key in rank]

    rows, max_characters, notes = _within_limits(train_inputs)
    classes = np.array([rank[keys[row]] for row in rows])
    train, vectors = vectorise([train_inputs[row] for row in rows], inputs, max_characters)
    found = {MAJORITY: np.zeros(len(inputs), dtype=int), NEAREST_NEIGHBOUR: _nearest_classes(train, classes, vectors)}
    if len(labels) <= _MAX_LABELS:
        found[LINEAR] = _linear_classes(train, classes, vectors)
    else:
        notes.append(f"There is no linear classifier, because there are more than {_MAX_LABELS:,} labels.")
    return Predictions({name: [labels[place] for place in places] for name, places in found.items()}, notes)


def _within_limits(inputs: Sequence[Json]) -> tuple[list[int], int, list[str]]:
    """Return the rows to fit on, how much of each text to read, and the sentences that tell of either limit."""
    sample = random.Random(0).sample(range(len(inputs)), min(len(inputs), _MAX_ROWS))
    lengths = {row: [len(text) for text in texts_of(inputs[row])] for row in sample}
    max_characters = _MAX_CHARACTERS
    if sum(map(sum, lengths.values())) > _MAX_CHARACTERS:
        max_characters = max(_LEAST_CHARACTERS, _MAX_CHARACTERS // len(sample) - _CELL_CHARACTERS)

    rows = []
    characters = 0
    for row in sample:
        if characters >= _MAX_CHARACTERS:
            break
        rows.append(row)
        characters += sum(min(length, max_characters) + _CELL_CHARACTERS for length in lengths[row])

    notes = []
    if len(rows) < len(inputs):
        notes.append(f"The classifiers were fitted on a random {len(rows):,} of the {len(inputs):,} train episodes.")
    if any(length > max_characters for row in rows for length in lengths[row]):
        notes.append(f"The classifiers read only the first {max_characters:,} characters of each text.")
    return sorted(rows), max_characters, notes


def _nearest_classes(train: csr_array, classes: np.ndarray, vectors: csr_array) -> np.ndarray:
    """Return the class of each vector's most similar example, or class 0 if it shares no term with any."""
    by_term = train.T.tocsr()
    batch = _MAX_SIMILARITIES // len(classes)
    found = []
    for start in range(0, vectors.shape[0], batch):
        similarities = (vectors[start : start + batch] @ by_term).toarray()
        found.append(np.where(similarities.any(axis=1), classes[similarities.argmax(axis=1)], 0))
    return np.concatenate(found)


def _linear_classes(train: csr_array, classes: np.ndarray, vectors: csr_array) -> np.ndarray:
    """Return the class with the highest score for each vector. If there are too many weights, rare terms get none."""
    max_terms = _MAX_WEIGHTS // (classes.max() + 1)
    if train.shape[1] > max_terms:
        commonest = np.argsort(-np.bincount(train.indices), kind="stable")[:max_terms]
        train = train[:, commonest]
        vectors = vectors[:, commonest]
    weights, intercepts = _fit_svm(train, classes)
    return np.asarray((vectors @ weights + intercepts).argmax(axis=1))


def _fit_svm(train: csr_array, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit one machine for each class against the rest, with a squared hinge loss and C = 1.

    This is coordinate descent on the dual problem. Each step solves for one example's multipliers, in all the machines
    at once. It returns a column of weights and an intercept for each class.
    """
    example_count, term_count = train.shape
    class_count = classes.max() + 1
    weights = np.zeros((term_count, class_count), dtype=np.float32)
    intercepts = np.zeros(class_count, dtype=np.float32)
    multipliers = np.zeros((example_count, class_count), dtype=np.float32)
    signs_by_class = 2 * np.eye(class_count, dtype=np.float32) - 1
    terms_by_row = np.split(train.indices, train.indptr[1:-1])
    values_by_row = np.split(train.data, train.indptr[1:-1])
    curvatures = train.power(2).sum(axis=1) + 1.5  # the intercept adds 1, and the loss 1 / (2C)

    order = list(range(example_count))
    shuffler = random.Random(0)
    for _ in range(_MAX_EPOCHS):
        shuffler.shuffle(order)
        before = multipliers.copy()
        for row in order:
            terms = terms_by_row[row]
            values = values_by_row[row]
            signs = signs_by_class[classes[row]]
            its_weights = weights.take(terms, axis=0)
            gradients = signs * (values @ its_weights + intercepts) - 1 + multipliers[row] / 2
            steps = np.maximum(-gradients / curvatures[row], -multipliers[row])
            multipliers[row] += steps
            steps *= signs
            its_weights += values[:, None] * steps
            weights[terms] = its_weights
            intercepts += steps
        if np.abs(multipliers - before).max() < _TOLERANCE:
            break
    return weights, intercepts
