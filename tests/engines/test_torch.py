"""topi_ext.torch against torchvision."""

import copy
import inspect
import pickle
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from relax_models import plain
from torch import nn
from torch.testing import assert_close
from torchvision import ops
from torchvision.models import detection

import topi_ext
import topi_ext.torch as ours
from topi_ext.relax import from_exported_program
from topi_ext.testing import awkward_boxes, random_boxes, reference

SIZE, SCALE = (2, 3), 0.25
#: Each function's settings after its size and scale. Few are used, since each costs a build.
FUNCTIONS = {"roi_align": (2, True), "roi_pool": (), "ps_roi_pool": (), "ps_roi_align": (2,)}
MODULES = {
    "roi_align": "RoIAlign",
    "roi_pool": "RoIPool",
    "ps_roi_pool": "PSRoIPool",
    "ps_roi_align": "PSRoIAlign",
}
each_function = pytest.mark.parametrize("name", FUNCTIONS)


def features(height=19, width=23, dtype=torch.float32):
    data = torch.randn(2, 12, height, width, generator=torch.Generator().manual_seed(height))
    return data.to(dtype).requires_grad_()


def inside(count=20):
    """Clear of the map's far edges, where torchvision's ps_roi_pool has a wrong gradient."""
    return torch.from_numpy(random_boxes(count, (68, 84), images=2, size=(6, 60)))


def call(library, name, data, boxes):
    return getattr(library, name)(data, boxes, SIZE, SCALE, *FUNCTIONS[name])


def with_gradient(result, *inputs):
    grad = torch.randn(result.shape, generator=torch.Generator().manual_seed(0))
    return result, *torch.autograd.grad(result, inputs, grad.to(result.dtype))


@each_function
def test_signatures_are_torchvisions(name):
    def parameters(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    dialect = ("dialect", "torchvision")
    assert parameters(getattr(ours, name)) == [*parameters(getattr(ops, name)), dialect]


@each_function
def test_values_and_gradients_are_torchvisions(name):
    data, awkward = features(), torch.from_numpy(awkward_boxes(19, 23, SCALE, images=2)[:-3])
    rois = inside() if name == "ps_roi_pool" else torch.cat([inside(), awkward])
    expected = with_gradient(call(ops, name, data, rois), data)
    module = getattr(ours, MODULES[name])(SIZE, SCALE, *FUNCTIONS[name])
    for result in call(ours, name, data, rois), module(data, rois):
        assert_close(with_gradient(result, data), expected, rtol=1e-4, atol=1e-4)


@each_function
def test_opcheck(name):
    dialect = () if name == "ps_roi_align" else ("torchvision",)
    arguments = (features(), inside(), list(SIZE), SCALE, *FUNCTIONS[name], *dialect)
    torch.library.opcheck(getattr(torch.ops.topi_ext, name).default, arguments)


@each_function
def test_gradcheck(name):
    rois = torch.tensor([[0, -3, 1, 13, 9], [1, 2.5, 3, 30, 30]], dtype=torch.float64)
    data = features(4, 5, torch.float64)
    assert torch.autograd.gradcheck(lambda x: call(ours, name, x, rois), data, fast_mode=True)


def test_lists_of_boxes():
    data, rois = features(), inside()
    boxes = [rois[rois[:, 0] == image, 1:] for image in range(2)]
    for given in boxes, tuple(boxes), [boxes[0][:0], boxes[1]], [boxes[0][:0]] * 2:
        results = [with_gradient(call(lib, "roi_align", data, given), data) for lib in (ours, ops)]
        assert_close(*results)


def test_bad_input_is_named():
    data, rois = features(), inside()
    for boxes, error, message in [
        ([rois], ValueError, r"boxes\[0\] must have shape \(L, 4\)"),
        (rois[:, 1:], ValueError, "lacks the image index"),
        (rois.tolist(), TypeError, "list of .* tensors"),
        ([], ValueError, "empty list"),
        (rois + 2, ValueError, "past the batch of 2"),
    ]:
        with pytest.raises(error, match=message):
            call(ours, "roi_align", data, boxes)
    with pytest.raises(ValueError, match="dialect must be one of"):
        ours.roi_pool(data, rois, 2, dialect="caffe")
    with pytest.raises(ValueError, match="4 dimensions"):
        call(ours, "roi_align", data[0], rois)


def test_a_dialect_reaches_the_kernel():
    data, rois = features().detach(), inside()
    expected = reference("roi_pool", data.numpy(), rois.numpy(), SIZE, SCALE, dialect="mindspore")
    module = ours.RoIPool(SIZE, SCALE, dialect="mindspore")
    assert np.array_equal(module(data, rois), expected)
    assert "mindspore" in repr(module)


def test_channels_last_stays_so_and_is_not_copied(monkeypatch):
    plain_data, rois, seen = features(), inside(), []
    data = plain_data.detach().contiguous(memory_format=torch.channels_last).requires_grad_()
    real = ours.library.call
    monkeypatch.setattr(ours.library, "call", lambda op, xs: seen.append(xs[0]) or real(op, xs))
    results = with_gradient(call(ours, "roi_align", data, rois), data)
    assert seen[0].data_ptr() == data.data_ptr()
    assert all(x.is_contiguous(memory_format=torch.channels_last) for x in results)
    assert_close(results, with_gradient(call(ops, "roi_align", plain_data, rois), plain_data))
    arguments = (data, rois, list(SIZE), SCALE, 2, True, "torchvision")
    torch.library.opcheck(torch.ops.topi_ext.roi_align.default, arguments)


def test_the_map_is_not_kept_for_the_backward_pass_and_the_result_may_change_in_place():
    data, rois = features(), inside()
    doubled = data * 2
    result, storage = call(ours, "roi_align", doubled, rois), weakref.ref(doubled.untyped_storage())
    del doubled
    assert storage() is None
    expected = call(ops, "roi_align", data * 2, rois).relu()
    assert_close(*(torch.autograd.grad(y.sum(), data) for y in (result.relu_(), expected)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast_gives_torchvisions_dtype_and_values(dtype):
    data, rois = features(dtype=dtype), inside()
    with torch.autocast("cpu", torch.bfloat16):
        results = [call(library, "roi_align", data, rois) for library in (ours, ops)]
    assert_close(*(with_gradient(result, data) for result in results))


def test_gradients_have_the_same_bits_on_any_number_of_threads():
    data, rois, before, results = features(), inside(2000), torch.get_num_threads(), []
    try:
        for count in 1, 2, 4, 2:
            torch.set_num_threads(count)
            results.append(with_gradient(call(ours, "roi_align", data, rois), data)[1])
    finally:
        torch.set_num_threads(before)
    assert all(torch.equal(result, results[0]) for result in results)


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(12, 12, 1)
        self.pool = ops.RoIAlign(SIZE, SCALE, *FUNCTIONS["roi_align"])
        self.linear = nn.Linear(72, 4)

    def forward(self, data, rois):
        return self.linear(self.pool(self.conv(data), rois).flatten(1))


def test_training_follows_torchvisions_loss_curve():
    def losses(model):
        optimiser, curve = torch.optim.SGD(model.parameters(), 0.2, momentum=0.9), []
        for _ in range(15):
            optimiser.zero_grad()
            loss = nn.functional.cross_entropy(model(features(), inside()), torch.arange(20) % 4)
            loss.backward()
            optimiser.step()
            curve.append(loss.item())
        return curve

    torch.manual_seed(0)
    model = Head()
    model.linear.requires_grad_(False)  # All that is learnt then passes through the ROI gradient.
    curve = losses(ours.accelerate(copy.deepcopy(model)))
    assert curve == pytest.approx(losses(model), rel=1e-4)
    assert curve[-1] < 0.9 * curve[0]


@pytest.mark.long
def test_torch_compile_takes_one_graph_for_any_size():
    def stage(library, data, boxes):
        return call(library, "roi_align", data.sin(), boxes) * 2

    compiled = torch.compile(stage, fullgraph=True, dynamic=True)
    for data, count in (features(), 7), (features(25, 29), 9):
        boxes = [inside(count)[:, 1:].clone(), inside(count + 4)[:, 1:].clone()]
        expected = with_gradient(stage(ops, data, boxes), data)
        with torch.compiler.set_stance("default" if count == 7 else "fail_on_recompile"):
            assert_close(with_gradient(compiled(ours, data, boxes), data), expected)


def pyramid(side=64):
    return {str(level): features(side >> level, side >> level) for level in range(3)}


def test_multiscale_is_torchvisions():
    rois = torch.from_numpy(random_boxes(60, (256, 256), size=(10, 250)))
    maps, boxes = pyramid(), [rois[:25, 1:], rois[25:, 1:]]
    results = []
    for library in ours, ops:
        module = library.MultiScaleRoIAlign(["0", "1", "2"], SIZE, 2, canonical_scale=100)
        pooled = module({**maps, "unused": features()}, boxes, [(256, 240), (200, 256)])
        results.append(with_gradient(pooled, *maps.values()))
    assert_close(*results, rtol=1e-4, atol=1e-4)
    assert all(grad.any() for grad in results[0])
    settings = (list(SIZE), module.scales, 2, False, 100.0, 4, "torchvision")
    operator = torch.ops.topi_ext.multiscale_roi_align.default
    torch.library.opcheck(operator, ([*maps.values()], rois, *settings))


def test_export_into_relax():
    class Everything(nn.Module):
        def __init__(self):
            super().__init__()
            self.pool = ours.MultiScaleRoIAlign(["0", "1"], SIZE, 2, canonical_scale=100)

        def forward(self, data, coarse, rois):
            pooled = self.pool({"0": data, "1": coarse}, rois, [(76, 92)])
            return pooled, *(call(ours, name, data, rois) for name in FUNCTIONS)

    model, maps = Everything(), (features().detach(), features(10, 12).detach())
    dynamic = (None, None, {0: torch.export.Dim("boxes")})
    program = torch.export.export(model, (*maps, inside()), dynamic_shapes=dynamic)
    results = plain(from_exported_program(program))(*maps, inside(33))
    assert_close([*map(torch.from_numpy, results)], list(model(*maps, inside(33))))


def test_accelerate_changes_classes_alone():
    class Mine(ops.RoIPool):
        pass

    model = nn.ModuleDict({"head": Head(), "mine": Mine(2, 1.0)})
    state, calls = copy.deepcopy(model.state_dict()), []
    hook = model["head"].pool.register_forward_hook(lambda *_: calls.append(1))
    assert ours.accelerate(ours.accelerate(model)) is model
    assert (type(model["head"].pool), type(model["mine"])) == (ours.RoIAlign, Mine)
    assert_close(model.state_dict(), state, rtol=0, atol=0)
    result = model["head"](features(), inside())
    assert calls == [1]
    hook.remove()
    assert_close(pickle.loads(pickle.dumps(model["head"]))(features(), inside()), result)
    with pytest.raises(TypeError, match=r"torch\.nn\.Module"):
        ours.accelerate(ops.roi_align)


@pytest.mark.long
def test_an_accelerated_detector_trains_as_before():
    torch.manual_seed(0)
    model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None, num_classes=3, min_size=160, box_batch_size_per_image=16
    )
    images = [torch.rand(3, 160, 200)]
    targets = [{"boxes": torch.tensor([[20.0, 30, 120, 140]]), "labels": torch.tensor([1])}]

    def step(model):
        torch.manual_seed(1)  # Proposals are sampled.
        losses = model(images, targets)
        weights = list(model.backbone.fpn.parameters())
        return losses, torch.autograd.grad(sum(losses.values()), weights)

    fast = ours.accelerate(copy.deepcopy(model))
    assert type(fast.roi_heads.box_roi_pool) is ours.MultiScaleRoIAlign
    assert_close(step(fast), step(model), rtol=1e-3, atol=1e-4)


def pool_in_worker(counts):
    # No gradient: torch itself refuses one after a fork, once its own threads have started.
    return call(ours, "roi_align", features(), inside(*counts)).detach()


def test_forked_dataloader_workers():
    counts = [2000, 3000, 4000]
    expected = [pool_in_worker([count]) for count in counts]  # Our threads exist before the fork.
    loader = torch.utils.data.DataLoader(
        counts, collate_fn=pool_in_worker, num_workers=2, multiprocessing_context="fork", timeout=60
    )
    assert_close(list(loader), expected, rtol=0, atol=0)


def test_without_torch_the_import_names_the_extra():
    code = "import sys; sys.modules['torch'] = None; import topi_ext.torch"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "'torch' extra" in result.stderr


def test_forward_mode_is_refused():
    data, rois = torch.rand(1, 2, 6, 6), torch.tensor([[0.0, 0, 0, 4, 4]])
    pyramid = topi_ext.torch.MultiScaleRoIAlign(["0"], 2, 2)
    for function in (
        lambda x: topi_ext.torch.roi_align(x, rois, 2),
        lambda x: topi_ext.torch.roi_pool(x, rois, 2),
        lambda x: pyramid({"0": x}, [rois[:, 1:]], [(6, 6)]),
        lambda x: topi_ext.roi_align(x, rois, 2),
    ):
        with pytest.raises(NotImplementedError, match="forward-mode"):
            torch.func.jvp(function, (data,), (data,))


def test_nms_of_float64():
    boxes = torch.tensor([[0, 0, 9, 9], [0, 1, 9, 9], [20, 20, 30, 30]]).double()
    scores = torch.tensor([18, 20, 1]).double().sigmoid()
    assert topi_ext.torch.nms(boxes, scores, 0.5).tolist() == [1, 2]
