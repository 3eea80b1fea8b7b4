"""Writes detr.onnx, with the trained weights of facebook/detr-resnet-50, and photo.ppm.

It downloads 170 MB. The weights are Meta's, under Apache-2.0.
"""

import warnings

import onnx
import skimage.data
import torch
from PIL import Image
from transformers import AutoModelForObjectDetection


class Detr(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.inner = AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        found = self.inner(pixel_values=images)
        return found.logits, found.pred_boxes


model, ports = Detr().eval(), {"input_names": ["images"], "output_names": ["logits", "boxes"]}
with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Tracing warns of each test of a shape, which is fixed here.
    torch.onnx.export(model, (torch.zeros(1, 3, 480, 640),), "detr.onnx", dynamo=False, **ports)
proto = onnx.load("detr.onnx")
onnx.helper.set_model_props(proto, {"names": repr(model.inner.config.id2label)})
onnx.save(proto, "detr.onnx")
Image.fromarray(skimage.data.coffee()).save("photo.ppm")
