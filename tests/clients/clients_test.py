"""NumPy, safetensors and TensorBoard read what Spool writes, and Spool reads theirs. The argument is spool_files."""

import itertools
import subprocess
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import safetensors
import safetensors.numpy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

PROGRAM = sys.argv.pop(1)
WIDENED = {"i1": "i4", "i2": "i4", "u2": "i4", "u4": "i8", "u8": "i8"}
TYPES = ["b1", "u1", "i4", "i8", "f2", "f4", "f8", "c8", *WIDENED]


def sample(code, shape):
    values = np.random.default_rng(1).normal(0, 50, (2, *shape))
    if code[0] in "iu":
        limits = np.iinfo(code)
        return np.random.default_rng(1).integers(limits.min, min(limits.max, 2**63 - 1), shape, code, endpoint=True)
    return np.asarray(
        values[0] + 1j * values[1] if code[0] == "c" else values[0] > 0 if code == "b1" else values[0], code
    )


class Clients(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.theirs, self.ours = Path(folder.name) / "theirs", Path(folder.name) / "ours"

    def through_spool(self, kind):
        subprocess.run([PROGRAM, kind, self.theirs, self.ours], check=True)

    def test_npy(self):
        forms = zip(
            itertools.cycle([(1, 0), (2, 0), (3, 0)]), itertools.product("<>", "CF", [(), (0, 2), (3,), (2, 3, 4)])
        )
        for code, (version, (byte_order, order, shape)) in itertools.product([*TYPES, "c16"], forms):
            array = sample(code, shape)
            with self.theirs.open("wb") as file:
                np.lib.format.write_array(file, array.astype(byte_order + code, order=order), version)
            self.through_spool("npy")
            np.testing.assert_array_equal(np.load(self.ours), array.astype(WIDENED.get(code, code)), strict=True)

    def check_npz(self, arrays):
        with np.load(self.ours) as file:
            self.assertEqual(set(file), set(arrays))
            for name, array in arrays.items():
                code = array.dtype.str[1:]
                np.testing.assert_array_equal(file[name], array.astype(WIDENED.get(code, code)), strict=True)

    def test_npz(self):
        forms = itertools.product([*TYPES, "c16"], "<>", "CF", [(), (0, 2), (2, 3, 4)])
        arrays = {
            f"{code}/é\\{byte_order} {order}{shape}": sample(code, shape).astype(byte_order + code, order=order)
            for code, byte_order, order, shape in forms
        }
        arrays["large.npy"] = sample("f4", (1 << 17,))
        kinds = {"npz": zipfile.ZIP_STORED, "npz-compressed": zipfile.ZIP_DEFLATED}
        for save, kind, some in itertools.product([np.savez, np.savez_compressed], kinds, [arrays, {}]):
            with self.theirs.open("wb") as file:
                save(file, **some)
            self.through_spool(kind)
            self.check_npz(some)
            with zipfile.ZipFile(self.ours) as archive:
                self.assertTrue(all(member.compress_type == kinds[kind] for member in archive.infolist()))

    def test_npz_with_the_fields_of_a_file_past_4_gib(self):
        arrays = {"x": sample("f8", (3,)), "y": sample("i2", (2, 2))}
        with mock.patch.object(zipfile, "ZIP64_LIMIT", 9), self.theirs.open("wb") as file:
            np.savez(file, **arrays)
        self.assertIn(b"PK\6\6", self.theirs.read_bytes())
        self.through_spool("npz")
        self.check_npz(arrays)

    def test_npz_with_arrays_that_are_not_numbers(self):
        x = sample("f4", (3,))
        for other in [np.array(["a"]), np.array([{}]), np.zeros(2, [("a", "f4")])]:
            with self.theirs.open("wb") as file:
                np.savez(file, other=other, x=x)
            done = subprocess.run([PROGRAM, "npz", self.theirs, self.ours], capture_output=True, text=True, check=False)
            self.assertRegex(done.stderr, "array 'other' holds .* the option `names`")
            self.through_spool("npz-x")
            self.check_npz({"x": x})

    def test_safetensors(self):
        for large in [(3,), (1 << 19,)]:  # read, and mapped
            arrays = {
                f'{code} {shape} é"\n': sample(code, shape) for code in TYPES for shape in [(), (0, 2), (2, 3), large]
            }
            notes = {"format": "np", "😀": "\\"}
            safetensors.numpy.save_file(arrays, self.theirs, notes)
            self.through_spool("safetensors")
            with safetensors.safe_open(self.ours, "np") as file:
                self.assertEqual(file.metadata(), notes)
                self.assertEqual(set(file.keys()), set(arrays))
                for name, array in arrays.items():
                    code = name.split()[0]
                    np.testing.assert_array_equal(
                        file.get_tensor(name), array.astype(WIDENED.get(code, code)), strict=True
                    )

    def test_bfloat16_which_numpy_lacks(self):
        self.theirs.write_bytes(
            safetensors.numpy.save({"ab": sample("f2", (4,))}).replace(b'"ab":{"dtype":"F16"', b'"a":{"dtype":"BF16"')
        )
        self.through_spool("safetensors")
        read = safetensors.deserialize(self.ours.read_bytes())
        self.assertEqual(read, safetensors.deserialize(self.theirs.read_bytes()))
        self.assertEqual(read[0][1]["dtype"], "BF16")

    def test_csv(self):
        array = sample("f8", (50, 3)) * 10.0 ** np.arange(-320, 280, 4).reshape(50, 3)
        np.savetxt(self.theirs, array, delimiter=",", header="a,b,c")
        self.through_spool("csv")
        np.testing.assert_array_equal(np.load(self.ours), array, strict=True)

    def test_tensorboard(self):
        self.through_spool("curves")
        points = EventAccumulator(str(self.theirs)).Reload().Scalars("loss/é")
        expected = [(step, np.float32(1 / (step + 1))) for step in range(200)] + [(200, -2.5)]
        self.assertEqual([(point.step, point.value) for point in points], expected)
        self.assertAlmostEqual(points[0].wall_time, self.theirs.stat().st_mtime, delta=60)


if __name__ == "__main__":
    unittest.main()
