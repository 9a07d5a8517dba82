"""TensorFlow's record files and its `Example` message, without TensorFlow."""

import struct
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory, text_format

from detectors.errors import UserError

_HEADER, _FOOTER = struct.Struct("<Q4x"), 4  # a length and its checksum; the record's checksum

# The wire format of tf.train.Example: a map from names to lists of bytes, floats or integers.
_MESSAGES = {
    "Bytes": [("value", "TYPE_BYTES", True)],
    "Floats": [("value", "TYPE_FLOAT", True)],
    "Ints": [("value", "TYPE_INT64", True)],
    "Feature": [("bytes", "Bytes", False), ("floats", "Floats", False), ("ints", "Ints", False)],
    "Entry": [("key", "TYPE_STRING", False), ("value", "Feature", False)],
    "Features": [("entries", "Entry", True)],
    "Example": [("features", "Features", False)],
}


class Records:
    """The examples of one TFRecord or ArrayRecord file, in any order and from any thread."""

    def __init__(self, path: Path) -> None:
        self.path, self._spans = path, list[tuple[int, int]]()
        self._is_array = ".array_record" in path.name
        if self._is_array:
            self._count = self._from_array(lambda reader: reader.num_records())
            return
        with path.open("rb") as file:
            while len(header := file.read(_HEADER.size)) == _HEADER.size:
                [length] = _HEADER.unpack(header)
                if file.tell() + length > path.stat().st_size:
                    raise UserError(f"{path}: cut short, or no TFRecord file")
                self._spans.append((file.tell(), length))
                file.seek(length + _FOOTER, 1)
        self._count = len(self._spans)

    def __len__(self) -> int:
        return self._count

    def features(self, index: int) -> dict[str, Sequence[Any]]:
        if self._is_array:
            [record] = self._from_array(lambda reader: reader.read([index]))
        else:
            with self.path.open("rb") as file:
                file.seek(self._spans[index][0])
                record = file.read(self._spans[index][1])
        try:
            entries = _example_class().FromString(record).features.entries
        except message.DecodeError as error:
            raise UserError(f"{self.path}: record {index} is damaged") from error
        return {
            e.key: e.value.bytes.value or e.value.floats.value or e.value.ints.value
            for e in entries
        }

    def _from_array(self, action: Any) -> Any:
        """No file stays open: a dataset can have more shards than a process may hold."""
        from array_record.python.array_record_module import ArrayRecordReader

        reader = ArrayRecordReader(str(self.path), "readahead_buffer_size:0,max_parallelism:0")
        try:
            result = action(reader) if reader.ok() else None
            reader.close()
        except RuntimeError as error:
            raise UserError(f"{self.path}: a damaged ArrayRecord file ({error})") from error
        return result


@cache
def _example_class() -> Any:
    text = 'name: "example.proto" syntax: "proto3"'
    for name, fields in _MESSAGES.items():
        text += f' message_type {{ name: "{name}"'
        for number, (field, kind, repeated) in enumerate(fields, start=1):
            form = (
                f'type: TYPE_MESSAGE type_name: "{kind}"' if kind in _MESSAGES else f"type: {kind}"
            )
            label = "LABEL_REPEATED" if repeated else "LABEL_OPTIONAL"
            text += f' field {{ name: "{field}" number: {number} label: {label} {form} }}'
        text += " }"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
