"""Exports a detector to ONNX as its users do: python exporters.py NAME FOLDER.

Only DETR has trained weights. The others are seeded, and scaled so that they find things.
Ultralytics is under the AGPL: it makes these test files, and the package never imports it.
"""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
import torch
import torchvision
from torch.nn import functional

from topi_ext.testing.detectors import photograph, seeded_detector


def photographs(size):
    pictures = (photograph(name)[None] for name in ("astronaut", "coffee", "chelsea"))
    return torch.cat(
        [functional.interpolate(x, size, mode="bilinear", antialias=True) for x in pictures]
    )


def give_statistics(model, images):
    """With its initial statistics, batch normalisation lets the image fade out of the features."""
    norms = [layer for layer in model.eval().modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    model(images)
    model.eval()


def torchvision_model(name, flags):
    images = photographs((800, 1088) if "800" in flags else (320, 320))
    small = {} if flags or "320" in name else {"min_size": 320, "max_size": 320}
    if "rcnn" in name:
        few = {"rpn_post_nms_top_n_test": 100, "box_detections_per_img": 20} if small else {}
        return seeded_detector(name, images[0], **small, **few), images
    model = torchvision.models.get_model(name, weights_backbone=None, **small)
    give_statistics(model, images)
    if last := getattr(model.head.classification_head, "cls_logits", None):
        seen = []
        with last.register_forward_hook(lambda _, __, logits: seen.append(logits)):
            model(images[:1])
        last.weight *= 0.8 / (seen[0] - last.bias[:, None, None]).std()
        last.bias.fill_(-6)
    return model, images


class LogitsAndBoxes(torch.nn.Module):
    def __init__(self, detector):
        super().__init__()
        self.detector = detector

    def forward(self, images):
        found = self.detector(images)
        return found.logits, found.pred_boxes


def detr():
    from transformers import AutoModelForObjectDetection

    model = AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    moments = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    images = torchvision.transforms.functional.normalize(photographs((480, 640)), *moments)
    return LogitsAndBoxes(model).eval(), images


def small_transformer(name):
    """RF-DETR, whose position embedding is resized with antialias, or D-FINE. Both are cut down."""
    # torch's exporter has no translation for transformers' checks of shapes.
    os.environ["TRANSFORMERS_DISABLE_TORCH_CHECK"] = "1"
    import transformers

    sizes = {"d_model": 64, "decoder_ffn_dim": 64, "decoder_layers": 2, "num_queries": 20}
    if name == "rf_detr":
        backbone = transformers.RfDetrDinov2Config(
            hidden_size=64,
            num_hidden_layers=2,
            num_attention_heads=2,
            image_size=384,
            patch_size=16,
            num_windows=2,
            out_indices=[1, 2],
        )
        sizes |= {"decoder_self_attention_heads": 2, "decoder_cross_attention_heads": 4}
        config = transformers.RfDetrConfig(backbone_config=backbone, group_detr=1, **sizes)
    else:
        widths = [32, 32, 64, 64]
        backbone = transformers.HGNetV2Config(
            embedding_size=16,
            stem_channels=[3, 16, 16],
            hidden_sizes=widths,
            stage_in_channels=[16, *widths[:3]],
            stage_mid_channels=[16] * 4,
            stage_out_channels=widths,
            stage_num_blocks=[1] * 4,
            stage_numb_of_layers=[1] * 4,
            out_indices=[2, 3, 4],
        )
        sizes |= {"encoder_in_channels": widths[1:], "decoder_in_channels": [64] * 3}
        sizes |= {"encoder_hidden_dim": 64, "encoder_ffn_dim": 64, "depth_mult": 0.34}
        config = transformers.DFineConfig(
            backbone_config=backbone, freeze_backbone_batch_norms=False, **sizes
        )
    model = LogitsAndBoxes(transformers.AutoModelForObjectDetection.from_config(config))
    for matrix in (x for x in model.parameters() if x.ndim == 2):
        matrix.normal_(0, matrix.shape[1] ** -0.5)
    give_statistics(model, images := photographs((160, 160)))
    return model, images


def export_ultralytics(name, flags):
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=".")
    import ultralytics

    ultralytics.settings.update({"sync": False})
    side = 640 if "640" in flags else 320
    wrapper = (ultralytics.RTDETR if "rtdetr" in name else ultralytics.YOLO)(f"{name}.yaml")
    images, head = photographs((side, side)), wrapper.model.model[-1]
    give_statistics(wrapper.model, images)
    for classifier in getattr(head, "cv3", []):
        classifier[-1].weight *= 3
        classifier[-1].bias.fill_(-5)
    for matrix in (x for x in head.parameters() if x.ndim == 2 and not x.any()):
        matrix.normal_(0, 0.02)
    options = {flag: True for flag in flags if flag in ("nms", "dynamic")}
    return wrapper.export(
        format="onnx", imgsz=side, opset=17, simplify="raw" not in flags, **options
    ), images


@torch.no_grad()
def export(label):
    """Writes LABEL.onnx, a feed for `topi-ext bench` as LABEL.npz, and two images as LABEL.npy."""
    torch.manual_seed(0)
    name, *flags = label.split("+")
    if name.startswith(("yolo", "rtdetr")):
        written, images = export_ultralytics(name, flags)
        Path(written).rename(f"{label}.onnx")
    elif "23" in flags:
        model, images = small_transformer(name)
        torch.onnx.export(
            model, (images[:1],), f"{label}.onnx", input_names=["images"], opset_version=23
        )
    else:
        model, images = detr() if name == "detr" else torchvision_model(name, flags)
        torch.onnx.export(
            model,
            (images[:1],),
            f"{label}.onnx",
            input_names=["images"],
            dynamic_axes={"images": {2: "height", 3: "width"}} if "dynamic" in flags else None,
            dynamo=False,
            opset_version=17,
        )
    if "half" in flags:
        from onnxruntime.transformers.float16 import convert_float_to_float16

        narrow = convert_float_to_float16(onnx.load(f"{label}.onnx"), keep_io_types=True)
        onnx.save(narrow, f"{label}.onnx")
    np.savez(f"{label}.npz", images=images[1:2].numpy())
    np.save(f"{label}.npy", images[:2].numpy())


if __name__ == "__main__":
    os.chdir(sys.argv[2])
    export(sys.argv[1])
