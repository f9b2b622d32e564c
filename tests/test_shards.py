"""Loading weights from several files and an index, as the safetensors library writes them."""

import json
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy

import nn

from .oracles import assert_close
from .test_modules import network

INDEX = "model.safetensors.index.json"


def publish(folder, weights, count=3):
    names = {key: f"model-{place % count}.safetensors" for place, key in enumerate(weights)}
    for name in set(names.values()):
        safetensors.numpy.save_file({key: weights[key] for key in weights if names[key] == name}, folder / name)
    write_index(folder, names)
    return names


def write_index(folder, names, encoding="utf-8"):
    (folder / INDEX).write_text(json.dumps({"metadata": {"total_size": 0}, "weight_map": names}), encoding)


def refused(path, error, message, model=None, **options):
    model = model or network(0)
    before = model.state_dict()
    with pytest.raises(error, match=message):
        nn.load(path, model, **options)
    np.testing.assert_equal(model.state_dict(), before)


@pytest.mark.parametrize("name", ["", INDEX])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_index_or_its_folder_loads(tmp_path, name, dtype, encoding):
    source, model = network(1), network(0).to(dtype)
    source(np.eye(3))  # moves the buffers
    write_index(tmp_path, publish(tmp_path, source.state_dict()), encoding)
    assert nn.load(str(tmp_path / name), model) == (None, [], [])
    np.testing.assert_equal(model.state_dict(), source.to(dtype).state_dict())


def test_a_folder_of_links_loads(tmp_path):
    blobs, snapshot, model = tmp_path / "blobs", tmp_path / "snapshot", network(0)
    blobs.mkdir(), snapshot.mkdir()
    publish(blobs, network(1).state_dict())
    for number, path in enumerate(list(blobs.iterdir())):
        (snapshot / path.name).symlink_to(path.rename(blobs / str(number)))
    nn.load(snapshot, model)
    np.testing.assert_equal(model.state_dict(), network(1).state_dict())


def test_a_folder_with_no_index_needs_one_file(tmp_path):
    refused(tmp_path, FileNotFoundError, "has no .safetensors file")
    nn.save(tmp_path / "a.safetensors", network(1), extra=1), nn.save(tmp_path / "oddly named.json", network(), extra=2)
    assert [nn.load(tmp_path / name, network()).extra for name in ("", "oddly named.json")] == [1, 2]
    nn.save(tmp_path / "b.safetensors", network(1))
    refused(tmp_path, ValueError, "a.safetensors, b.safetensors. Name the one")


@pytest.mark.parametrize("name", ["../a.safetensors", "sub/../../a.safetensors", r"..\a.safetensors", "C:a", None])
def test_a_shard_outside_the_folder_is_refused(tmp_path, name):
    nn.save(tmp_path / "a.safetensors", network(1))
    (folder := tmp_path / "inner").mkdir()
    write_index(folder, dict.fromkeys(network().state_dict(), name or str(tmp_path / "a.safetensors")))
    refused(folder, ValueError, "outside its folder")


def test_a_bad_index_or_shard_changes_nothing(tmp_path):
    weights = network(1).state_dict()
    names, last = publish(tmp_path, weights), tmp_path / "model-2.safetensors"
    refused(tmp_path, ValueError, "no optimizer", optimizer=nn.SGD(network().parameters()))
    write_index(tmp_path, names | {"0.weight": last.name})
    refused(tmp_path, ValueError, "puts 0.weight in model-2")
    write_index(tmp_path, names)
    last.write_bytes(last.read_bytes()[:-1])
    refused(tmp_path, ValueError, "shard model-2.safetensors, which is truncated")
    last.unlink()
    refused(tmp_path, FileNotFoundError, "shard 'model-2.safetensors', which its folder lacks")
    for text, message in [("{", "not valid JSON"), ("[]", "weight_map"), ('{"weight_map": {"a": 1}}', "weight_map")]:
        (tmp_path / INDEX).write_text(text)
        refused(tmp_path, ValueError, message)


def test_weights_that_do_not_fit_change_nothing(tmp_path):
    weights = network(1).state_dict()
    publish(tmp_path, weights | {"4.bias": np.zeros(3)})
    refused(tmp_path, ValueError, r"4.bias has shape \(3,\)")
    publish(tmp_path, weights | {"4.bias": np.full(2, 1e300)})
    refused(tmp_path, ValueError, "4.bias holds numbers that float32 cannot", network().float())
    weights["other"] = weights.pop("4.bias")
    publish(tmp_path, weights)
    refused(tmp_path, ValueError, "it lacks 4.bias; the model has no other")
    assert nn.load(tmp_path, network(), strict=False) == (None, ["4.bias"], ["other"])


def test_a_shared_weight_needs_one_key_and_two_must_agree(tmp_path):
    layer, weights = nn.Linear(1, 1, bias=False), {"0.weight": np.ones((1, 1)), "1.weight": np.zeros((1, 1))}
    publish(tmp_path, weights)
    refused(tmp_path, ValueError, "are one array in the model", nn.Sequential(layer, layer))
    write_index(tmp_path, {"1.weight": "model-1.safetensors"})
    assert (nn.load(tmp_path, nn.Sequential(layer, layer)).missing_keys, layer.weight.item()) == ([], 0)


@pytest.mark.parametrize("stored", [np.float16, np.float32, np.float64])
def test_there_is_no_second_copy_in_memory(tmp_path, stored):
    def build():
        return nn.Sequential(*(nn.Linear(200, 200, dtype=np.float32) for _ in range(20)))

    weights = {key: array.astype(stored) for key, array in build().state_dict().items()}
    publish(tmp_path, weights, count=2)
    nn.load(tmp_path, build())  # for what it imports
    tracemalloc.start()
    try:
        model = build()
        tracemalloc.reset_peak()
        nn.load(tmp_path, model)
        size, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.25 * size < 1.5 * 20 * 200 * 200 * 4
    assert_close(model[19].weight.data, weights["19.weight"].astype(np.float32), 0)
