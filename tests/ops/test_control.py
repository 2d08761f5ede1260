"""Branches, loops, sequences and text."""

import numpy as np
import pytest
from cases import Case, Fixed, floats, graph, i64, integers, label, network, port, single
from onnx import TensorProto, helper, parser
from onnx.helper import make_node

X = floats(3, 4, 2)
STEP, GOING = port("step", np.int64(0)), port("going", np.True_)
ROW = np.zeros(2, np.float32)


def doubling(trip_count, start):
    """Doubles a row and lengthens a list until the row's sum passes an outer limit, collecting each row."""
    nodes = [
        make_node("Add", ["row", "row"], ["doubled"]),
        make_node("Concat", ["list", "doubled"], ["longer"], axis=0),
        make_node("ReduceSum", ["doubled"], ["sum"], keepdims=0),
        make_node("Less", ["sum", "limit"], ["again"]),
        make_node("Neg", ["doubled"], ["negated"]),
    ]
    lists = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None]) for name in ("list", "longer")]
    outputs = [port("again", np.True_), port("doubled", ROW), lists[1], port("negated", ROW)]
    body = graph(nodes, [STEP, GOING, port("row", ROW), lists[0]], outputs)
    values = {
        "trip_count": np.int64(trip_count),
        "start": np.bool_(start),
        "x": np.float32([1, 2]),
        "limit": np.float32(100),
    }
    loop = make_node("Loop", ["trip_count", "start", "x", "x"], ["last", "all", "rows"], body=body)
    return network([loop], values, ["last", "all", "rows"])


def running_sum(inputs, values, opset, **attributes):
    nodes = [make_node("Add", ["total", "item"], ["next"]), make_node("Neg", ["next"], ["out"])]
    body = graph(nodes, [port("total", ROW), port("item", ROW)], [port("next", ROW), port("out", ROW)])
    scan = make_node("Scan", inputs, ["last", "all"], body=body, num_scan_inputs=1, **attributes)
    return network([scan], values, ["last", "all"], opset)


def branching(x):
    """The branches differ in shape, and the choice depends on data."""
    then = graph([make_node("Transpose", ["x"], ["turned"])], [], ["turned"])
    otherwise = graph([make_node("Concat", ["x", "x"], ["joined"], axis=0)], [], ["joined"])
    nodes = [
        make_node("ReduceSum", ["x"], ["sum"]),
        make_node("Greater", ["sum", "zero"], ["positive"]),
        make_node("If", ["positive"], ["y"], then_branch=then, else_branch=otherwise),
    ]
    return network(nodes, {"x": x, "zero": Fixed(np.float32(0))}, ["y"])


def nested_twice():
    """A branch with a host operator, in a loop whose end depends on its data, reads outer values and constants."""

    def arm(name, op):
        nodes = [
            make_node("NonZero", ["outer"], [f"{name} found"]),
            make_node("Size", [f"{name} found"], [f"{name} size"]),
            make_node("CastLike", [f"{name} size", "limit"], [f"{name} count"]),
            make_node(op, ["row", f"{name} count"], [name]),
        ]
        return graph(nodes, [], [name])

    nodes = [
        make_node("ReduceMax", ["row"], ["most"], keepdims=0),
        make_node("Less", ["most", "limit"], ["again"]),
        make_node("If", ["again"], ["next"], then_branch=arm("up", "Add"), else_branch=arm("down", "Sub")),
    ]
    body = graph(nodes, [STEP, GOING, port("row", ROW)], [port("again", np.True_), port("next", ROW)])
    nodes = [make_node("Relu", ["x"], ["outer"]), make_node("Loop", ["", "start", "x"], ["y"], body=body)]
    return network(nodes, {"x": np.float32([1, -2]), "start": np.True_, "limit": Fixed(np.float32(9))}, ["y"])


def shuffled(split, position):
    nodes = [
        make_node("SplitToSequence", ["x", "split"], ["pieces"], axis=1),
        make_node("SequenceAt", ["pieces", "position"], ["piece"]),
        make_node("SequenceErase", ["pieces", "position"], ["rest"]),
        make_node("SequenceInsert", ["rest", "piece"], ["moved"]),
        make_node("ConcatFromSequence", ["moved"], ["y"], axis=-2),
    ]
    return network(nodes, {"x": X, "split": split, "position": np.int64(position)}, ["y"])


def forked():
    """Two different appends to one sequence, which has room for them."""
    nodes = [
        make_node("SequenceConstruct", ["x"], ["one"]),
        make_node("SequenceInsert", ["one", "x"], ["two"]),
        make_node("SequenceInsert", ["two", "a"], ["left"]),
        make_node("SequenceInsert", ["two", "b"], ["right"]),
        *(make_node("ConcatFromSequence", [name], [f"{name}_joined"], axis=0) for name in ("left", "right")),
    ]
    return network(nodes, {"x": floats(1), "a": floats(2), "b": floats(3)}, ["left_joined", "right_joined"])


def parsed(signature, nodes, **inputs):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {signature} {{ {nodes} }}')
    return Case(model, {name: np.asarray(value) for name, value in inputs.items()})


def swapping():
    """The carried values change places, one is also collected, and a branch within has a host operator."""
    nodes = """y, z, kept, found = Loop ("", yes, a, b) <body = body (int64 i, bool c, float[3] p, float[3] q) =>
        (bool go, float[3] q, float[3] r, float[3] q2, int64 n) {
            one = Constant <value_float = 1.0> () r = Add(p, one) q2 = Identity(q)
            top = ReduceMax <keepdims = 0> (r) go = Less(top, limit)
            n = If (go) <then_branch = t () => (int64 s) { f = Relu(r) at = NonZero(f) s = Size(at) },
                         else_branch = e () => (int64 m) { m = Neg(i) }>
        }>"""
    signature = "(bool yes, float[3] a, float[3] b, float limit) => (float[] y, float[] z, float[] kept, int64[] found)"
    return parsed(signature, nodes, yes=True, a=np.float32([-4, -2, 0]), b=floats(3), limit=np.float32(6))


def gathering_sequence():
    nodes = """none = SequenceEmpty() y0, all = Loop ("", yes, x, none) <body = body
        (int64 i, bool c, float[2] p, seq(float[2]) s) => (bool go, float[2] r, seq(float[2]) t) {
            r = Add(p, p) t = SequenceInsert(s, r) top = ReduceMax <keepdims = 0> (r) go = Less(top, limit)
        }> y = ConcatFromSequence <axis = 0> (all)"""
    signature = "(bool yes, float[2] x, float limit) => (float[] y)"
    return parsed(signature, nodes, yes=True, x=np.float32([1, 2]), limit=np.float32(99))


def text(*strings):
    return np.array(strings, object)


def grams(x, **changes):
    attributes = {
        "pool_strings": ["a", "b", "a", "b", "b", "a", "a", "b", "a"],
        "ngram_counts": [0, 2, 6],
        "ngram_indexes": [0, 1, 2, 3, 4],
        "weights": [0.5, 1.0, 2.0, 3.0, 4.0],
        "min_gram_length": 1,
        "max_gram_length": 3,
        "max_skip_count": 2,
        "mode": "TFIDF",
    }
    return single("TfIdfVectorizer", x, **(attributes | changes))


DOCUMENTS = text(list("abcabba"), list("ccbacca"))

LIKE_RUNTIME = [
    doubling(3, True),
    doubling(2**63 - 1, True),
    doubling(0, True),
    doubling(5, False),
    swapping(),
    nested_twice(),
    gathering_sequence(),
    running_sum(["s", "x"], {"s": ROW, "x": X[0].T}, 21, scan_input_axes=[-1], scan_input_directions=[1]),
    running_sum(["s", "x"], {"s": ROW, "x": X[0]}, 11, scan_output_axes=[1], scan_output_directions=[1]),
    running_sum(["n", "s", "x"], {"n": i64(4, 1, 2), "s": floats(3, 2), "x": X}, 8, directions=[1]),
    branching(np.abs(X)),
    branching(-np.abs(X)),
    shuffled(np.int64(3), 0),
    shuffled(i64(1, 0, 3), -3),
    forked(),
    single("StringConcat", text(["a"], ["ß"]), text("", "x")),
    single("StringSplit", text(" a  b c ", "", "  ", "d"), outputs=2),
    single("StringSplit", text(" a  b c ", "d"), outputs=2, maxsplit=1),
    single("StringSplit", text("--a----b--", "", "-"), outputs=2, delimiter="--"),
    single("RegexFullMatch", text("ab", "abc", "ab\n", "éé", "a"), pattern=r"a|ab$|\p{Ll}{2}"),
    grams(DOCUMENTS),
    grams(np.array(list("abc"), object)[integers(0, 3, 5, 37)], max_skip_count=5),
    grams(integers(0, 3, 3, 41), pool_strings=None, pool_int64s=[0, 1, 0, 1, 1, 2, 2, 2, 0], mode="TF"),
    grams(DOCUMENTS[0], mode="IDF", min_gram_length=2),
    grams(DOCUMENTS, mode="TF", ngram_indexes=[6, 0, 3, 2, 1]),
]


@pytest.mark.parametrize("case", LIKE_RUNTIME, ids=label)
def test_like_onnx_runtime(check, case):
    check(case)


def test_case_changes_beyond_ascii(check):
    case = single("StringNormalizer", text("ÉTÉ", "Ёлка", "ⱥb"), stopwords=["été"], case_change_action="UPPER")
    check(case, [text("ЁЛКА", "ȺB")])
    case = single("StringNormalizer", text("a𐐨ıé語z"), case_change_action="UPPER")  # letters of each length
    check(case, [text("A𐐀IÉ語Z")])


def endless():
    body = graph([make_node("Identity", ["going"], ["again"])], [STEP, GOING, "carried"], ["again", "carried"])
    return network([make_node("Loop", ["", "yes", "x"], ["y"], body=body)], {"yes": Fixed(np.True_), "x": ROW}, ["y"])


REFUSALS = [
    (endless(), "over 100000 iterations"),
    (single("If", np.True_, then_branch=graph([], [], []), else_branch=graph([], [], [])), "then_branch has 0 inputs"),
    (running_sum(["n", "s", "x"], {"n": i64(5, 1, 2), "s": floats(3, 2), "x": X}, 8), "sequence_lens[0]"),
    (shuffled(np.int64(3), 2), "position 2 is outside a sequence of 2"),
    (shuffled(np.int64(0), 0), "split is 0"),
    (single("SequenceLength", X), "must be a sequence"),
    (single("RegexFullMatch", text("a"), pattern="(a"), "parenthesis"),
    (grams(DOCUMENTS, ngram_counts=[0, 2, 60]), "ngram_counts does not fit"),
    (grams(DOCUMENTS, ngram_indexes=[0, 1], mode="TF"), "ngram_counts does not fit"),
]


@pytest.mark.parametrize(("case", "message"), REFUSALS, ids=label)
def test_refusals(refused, case, message):
    refused(case, message)
