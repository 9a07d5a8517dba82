import numpy as np
import optax
import pytest

from detectors.config import flatten, load_config, override, validate
from detectors.engine.optimizer import Hyper, Optimizer
from detectors.errors import UserError
from detectors.models.detector import build_detector
from tests.helpers import ROOT, assert_trees_close


@pytest.mark.parametrize(
    "path", sorted((ROOT / "experiments").glob("[!_]*.py")), ids=lambda path: path.stem
)
def test_shipped_experiments_build(path):
    config = load_config(path.stem)
    validate(config)
    assert config == load_config(path)
    config.init.weights = "yolov3-tiny"  # for the experiment that takes its network from them
    detector = build_detector(config.model.to_dict(), 3, np.float32)
    assert detector.fitted_to(np.array([[20.0, 30.0]]), 0).variable_shapes()["params"]


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("train.steps", "500", 500),
        ("train.steps", "None", None),
        ("data.multi_scale", "False", False),
        ("data.val_split", "2024", "2024"),
        ("init.backbone", "none", "none"),
        ("init.frozen", "backbone/stem, */norm", ("backbone/stem", "*/norm")),
        ("init.frozen", "none", ()),
        ("optimizer.learning_rate", "1e-4", 1e-4),
        ("optimizer.milestones", "0.5", (0.5,)),
        ("data.augment.scale", "(0.5, 2)", (0.5, 2)),
        ("model.anchors", "10,13, 16,30, 33,23", (10, 13, 16, 30, 33, 23)),
        ("model.anchors", "data", "data"),
        ("model.backbone", "./1.1", "./1.1"),
    ],
)
def test_overrides(key, text, value):
    config = load_config("yolov3_voc")
    override(config, key, text)
    assert flatten(config)[key] == value


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("train.stpes", "5", r"Did you mean train\.steps\?"),
        ("train.steps", "1.5", "train.steps takes a whole number"),
        ("train.steps", "0", "train.steps must be above 0"),
        ("train.batch_size", "none", "train.batch_size must be"),
        ("model.width", "none", "takes a number"),
        ("data.multi_scale", "maybe", "true or false"),
        ("data.augment.scale", "2,1", "the smaller first"),
        ("optimizer.learning_rate", "nan", "learning_rate must be"),
        ("optimizer.name", "adam", "one of sgd, adamw"),
    ],
)
def test_mistakes_name_the_key(key, text, message):
    def apply():
        config = load_config("yolov3_voc")
        override(config, key, text)
        validate(config)

    with pytest.raises(UserError, match=message):
        apply()


def test_a_misspelt_key_in_a_file_is_an_error(tmp_path):
    source = (ROOT / "experiments" / "quickstart.py").read_text().replace("batch_size", "batchsize")
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(UserError, match=r"(?s)mine\.py.*batchsize"):
        load_config(tmp_path / "mine.py")


def test_darknet_finetune_takes_a_cfg_path_and_a_size():
    config = load_config("darknet_finetune")
    for key, text in {
        "init.weights": "a.weights",
        "model.cfg": "../b.cfg",
        "data.image_size": "256",
    }.items():
        override(config, key, text)
    assert (config.init.weights, config.model.cfg, config.data.image_size) == (
        "a.weights",
        "../b.cfg",
        256,
    )


def test_pretrained_weights_follow_the_backbone():
    config = load_config("finetune")
    override(config, "model.backbone", "resnet50")
    assert config.init.backbone == "timm/resnet50.a1_in1k"


def test_darknets_schedule_and_a_shortened_one():
    def rates(length, *steps):
        hyper = Hyper.of(load_config("yolov3_voc"), length)
        return [
            float(Optimizer("sgd", "step").learning_rate(np.int32(step), hyper)) for step in steps
        ]

    expected = [1e-3 / 16, 1e-3, 1e-3, 1e-4, 1e-5]
    assert rates(50_200, 499, 999, 39_999, 40_000, 45_000) == pytest.approx(expected, rel=1e-5)
    assert rates(400, 49, 99, 310, 330, 370) == pytest.approx(expected, rel=1e-5)


def test_dense_kernels_have_a_rate_of_their_own():
    optimizer, hyper = Optimizer("sgd", "step"), Hyper.of(load_config("yolov3_voc"), 1)
    params = {"dense": np.zeros((1, 1)), "conv": np.zeros((1, 1, 1, 1)), "bias": np.zeros(1)}
    gradients = {key: x - 1 for key, x in params.items()}
    moved, _ = optimizer.update(
        params, gradients, optimizer.init(params), 1.0, hyper._replace(dense_rate=0.25)
    )
    assert {key: x.item() for key, x in moved.items()} == {"dense": 0.25, "conv": 1, "bias": 1}


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_updates_equal_optax(name):
    config = load_config("finetune")
    config.optimizer.update(learning_rate=1e-3, weight_decay=0.05, warmup_steps=0)
    hyper, ours = Hyper.of(config, 5), Optimizer(name, "cosine")
    schedule, kernels = optax.cosine_decay_schedule(1e-3, 5, 0.01), {"kernel": True, "bias": False}
    reference = {
        "sgd": optax.chain(optax.add_decayed_weights(0.05, kernels), optax.sgd(schedule, 0.9)),
        "adamw": optax.adamw(schedule, weight_decay=0.05, mask=kernels),
    }[name]
    rng = np.random.default_rng(0)
    params = expected = {
        "kernel": np.full((2, 2), 0.1, np.float32),
        "bias": np.full(2, 0.1, np.float32),
    }
    state, reference_state = ours.init(params), reference.init(params)
    for step in range(5):
        gradients = {key: rng.standard_normal(x.shape, np.float32) for key, x in params.items()}
        params, state = ours.update(
            params, gradients, state, ours.learning_rate(step, hyper), hyper
        )
        updates, reference_state = reference.update(gradients, reference_state, expected)
        expected = optax.apply_updates(expected, updates)
    assert_trees_close(params, expected, 1e-6)
