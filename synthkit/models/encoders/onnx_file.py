"""An encoder that is an ONNX file. It runs in onnxruntime, and becomes a part of an exported graph."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from synthkit.banks.manifest import checksum
from synthkit.clip import to_samples
from synthkit.errors import SynthkitError, some_of, unknown
from synthkit.models.encoders.backbone import LOCAL_COPY, Backbone, EncoderSource, as_frames
from synthkit.runtime.extras import require_extra

_DOMAIN = "synthkit"


def new_session(graph: Path | bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


class OnnxFile(Backbone):
    """Its one input is shaped (batch, samples), (batch, 1, samples) or (samples,). It is run item by item."""

    def __init__(self, source: EncoderSource) -> None:
        super().__init__()
        require_extra("onnx", "onnxruntime", "an ONNX encoder")
        assert source.onnx and source.sample_rate
        self.path, self.sample_rate = Path(source.local_copy or source.onnx), source.sample_rate
        if not self.path.is_file():
            raise SynthkitError(
                f"{self.path}: no such ONNX file. A saved model also finds it in its own folder, as {LOCAL_COPY}.onnx"
            )
        self.checksum = checksum(self.path)
        try:
            self.session = new_session(self.path)
        except Exception as error:  # its errors share no other base
            raise SynthkitError(f"{self.path}: cannot be read as ONNX: {error}") from None
        self.input, *others = self.session.get_inputs()
        *leading, samples = self.input.shape or [0]
        if (
            others
            or self.input.type != "tensor(float)"
            or any(isinstance(n, int) and n != 1 for n in leading)
        ):
            takes = some_of([f"{each.name}: {each.type} {each.shape}" for each in (self.input, *others)])
            raise SynthkitError(f"{self.path}: takes {takes}; an encoder takes one float32 waveform")
        self.leading = [1] * len(leading)
        self.window = to_samples(source.window, self.sample_rate) if source.window else None
        if isinstance(samples, int):
            if self.window not in (None, samples):
                raise SynthkitError(
                    f"{self.path}: takes {samples} samples, not the {self.window} of train.encoder.window; "
                    "check `sample_rate`, or leave `window` out"
                )
            self.window = samples
        outputs = [each.name for each in self.session.get_outputs()]
        if source.output is None and len(outputs) > 1:
            raise SynthkitError(f"{self.path}: gives {some_of(outputs)}; name one in train.encoder.output")
        self.output = source.output or outputs[0]
        if self.output not in outputs:
            raise SynthkitError(f"{self.path}: {unknown('output', self.output, outputs)}")

    def forward(self, audio: Tensor) -> Tensor:
        items = audio.reshape(audio.shape[0], *self.leading, -1)
        if torch.onnx.is_in_onnx_export():
            stacked: Tensor = _Placeholder.apply(items, self.run)  # type: ignore[no-untyped-call]
            return stacked.reshape(audio.shape[0], -1, int(stacked.shape[2]))
        return self.run(items).to(audio.device)

    def run(self, items: Tensor) -> Tensor:
        found = [
            self.session.run([self.output], {self.input.name: each})[0] for each in items.numpy(force=True)
        ]
        embeddings = np.concatenate(found) if self.leading else np.stack(found)
        return as_frames(torch.from_numpy(embeddings), len(found), str(self.path))

    def inserted_into(self, exported: bytes) -> bytes:
        """The exported graph, with this one run on each item where the placeholder stands."""
        import onnx

        outer, inner = onnx.load_from_string(exported), onnx.load(self.path)
        versions = [
            next(each.version for each in part.opset_import if not each.domain) for part in (outer, inner)
        ]
        outer, inner = (
            part if version == max(versions) else onnx.version_converter.convert_version(part, max(versions))
            for part, version in zip((outer, inner), versions, strict=True)
        )
        for values, name in (inner.graph.input, self.input.name), (inner.graph.output, self.output):
            for unused in [each for each in values if each.name != name]:
                values.remove(unused)
        body = onnx.compose.add_prefix_graph(inner.graph, "pretrained:")
        (node,) = (each for each in outer.graph.node if each.domain == _DOMAIN)
        node.CopyFrom(onnx.helper.make_node("Scan", node.input, node.output, body=body, num_scan_inputs=1))
        # The shapes that the exporter noted are those of the placeholder.
        del outer.graph.value_info[:], outer.opset_import[:]
        outer.opset_import.extend(inner.opset_import)
        outer.functions.extend(inner.functions)
        outer.ir_version = max(outer.ir_version, inner.ir_version)
        encoded: bytes = outer.SerializeToString()
        return encoded


class _Placeholder(torch.autograd.Function):
    """One node of an exported graph."""

    @staticmethod
    def forward(_: Any, items: Tensor, run: Any) -> Any:
        return run(items)

    @staticmethod
    def symbolic(graph: Any, items: Any, _: Any) -> Any:
        return graph.op(f"{_DOMAIN}::Encoder", items)
