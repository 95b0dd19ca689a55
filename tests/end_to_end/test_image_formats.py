"""What the loader makes of each kind of picture, against Pillow."""

import json
import struct

import numpy as np
import pytest
from conftest import tiny
from pictures import Image, centre_crop, config_for, fill, photo


@pytest.fixture
def see(work):
    """Returns the pixels that the loader gives a model, through one that passes its input on."""
    save_file = pytest.importorskip("safetensors.numpy", reason="needs safetensors").save_file

    def pixels_of(files, size=20, **more_of_rule):
        moments = {"mean": [0] * 3, "std": [1] * 3}
        rule = {"size": size, "crop_fraction": 0.875} | more_of_rule
        encoding = {"format": "images", "rules": 2, "class_names": [], "resize": rule, "channels_last": False}
        description = {"version": 1, "loss": "cross_entropy"}
        description |= {
            "input_shape": [3, size, size],
            "output_shape": [4, size, size],
            "inputs_are_bytes": True,
        }
        description |= {"normalize": moments, "normalize_targets": moments}
        description["data"] = encoding | {"columns": [], "target_columns": [], "missing": "error"}
        # Its softmax over the colours and a fourth channel of zeros can be undone.
        description["model"] = "{layers: [{conv: {channels: 4, kernel: 1, bias: false}}]}"
        weights = {"0.weight": np.eye(4, 3, dtype=np.float32)[..., None, None]}
        save_file(weights, work.path / "through.safetensors", {"gputrain": json.dumps(description)})
        work.command("predict", "through.safetensors", *files, "--cpu", 1, "--output", "seen.npy")
        seen = np.log(np.load(work.path / "seen.npy"))
        return np.rint(255 * (seen[:, :3] - seen[:, 3:])).transpose(0, 2, 3, 1)

    return pixels_of


def turned(orientation, form):
    exif = Image.Exif()
    exif[0x112] = orientation
    return (f"turned{orientation}.{form}", photo(1), {"exif": exif})


def as_a_viewer_shows(file, background="white"):
    from PIL import ImageOps

    image = ImageOps.exif_transpose(Image.open(file)).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, background), image).convert("RGB")


def test_every_kind_of_picture_reads_as_in_pillow(work, see):

    base = photo(0)
    translucent = base.convert("RGBA")
    translucent.putalpha(base.convert("L"))
    kinds = [
        ("plain.jpg", base, {}),
        ("progressive.JPEG", base, {"progressive": True}),
        ("unsubsampled.jpeg", base, {"subsampling": 0}),
        ("grey.jpg", base.convert("L"), {}),
        ("cmyk.jpg", base.convert("CMYK"), {}),
        ("plain.PNG", base, {}),
        ("grey.png", base.convert("L"), {}),
        ("one-bit.png", base.convert("1"), {}),
        ("palette.png", base.quantize(16), {"transparency": 3}),
        ("alpha.png", translucent, {}),
        ("grey-alpha.png", translucent.convert("LA"), {}),
        ("a-png.JPEG", base, {"format": "PNG"}),
        ("no-extension", base, {"format": "JPEG"}),
        ("one-pixel.png", photo(2, 1, 1), {}),
        ("tall.png", photo(3, 7, 300), {}),
        ("large.png", photo(4, 901, 677), {}),
        *(turned(orientation, "jpg") for orientation in range(1, 9)),
        turned(6, "png"),
        turned(6, "webp"),
        *(turned(orientation, "tif") for orientation in range(1, 9)),
        ("lossy.webp", base, {}),
        ("alpha.webp", translucent, {"lossless": True}),
        ("moving.webp", base, {"save_all": True, "append_images": [photo(5)]}),
        ("plain.tif", base, {}),
        ("lzw.TIFF", base, {"compression": "tiff_lzw"}),
        ("jpeg.tif", base, {"compression": "jpeg"}),
        ("grey.tif", base.convert("L"), {}),
        ("fax.tif", base.convert("1"), {"compression": "group4"}),
        ("palette.tif", base.quantize(16), {}),
        ("cmyk.tif", base.convert("CMYK"), {}),
        ("alpha.tif", translucent, {}),
        ("grey-alpha.tif", translucent.convert("LA"), {}),
        ("pages.tif", base, {"save_all": True, "append_images": [photo(5)]}),
        ("plain.bmp", photo(6, 37, 41), {}),
        ("palette.bmp", base.quantize(16), {}),
        ("one-bit.bmp", photo(6, 37, 41).convert("1"), {}),
    ]
    for name, image, options in kinds:
        image.save(work.path / name, **options)
    names = [name for name, *_ in kinds]
    for name, seen in zip(names, see(names), strict=True):
        expected = centre_crop(as_a_viewer_shows(work.path / name), 20)
        assert np.abs(seen - expected).max() <= 1, name


def test_sixteen_bits_are_scaled_and_large_jpegs_shrunk_early(work, see):
    grey = np.asarray(photo(0).convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 257).save(work.path / "deep.png")
    photo(1, 1600, 1200).save(work.path / "large.jpg")
    deep, large = see(["deep.png", "large.jpg"])
    assert np.abs(deep - centre_crop(Image.fromarray(grey).convert("RGB"), 20)).max() <= 1
    assert np.abs(large - centre_crop(Image.open(work.path / "large.jpg"), 20)).max() <= 2


def test_the_bicubic_filter_is_pillows(work, see):
    for width, height in (64, 48), (11, 13):
        photo(0, width, height).point(lambda level: 30 + level * 0.75).save(work.path / "a.png")
        expected = centre_crop(Image.open(work.path / "a.png"), 20, resample=Image.BICUBIC)
        assert np.abs(see(["a.png"], filter="bicubic")[0] - expected).max() <= 1


def test_a_white_drawing_gets_a_black_ground(work, see):
    drawing = Image.new("RGBA", (64, 48), "white")
    drawing.putalpha(photo(0).convert("L"))
    drawing.save(work.path / "white.png")
    assert (
        np.abs(
            see(["white.png"])[0] - centre_crop(as_a_viewer_shows(work.path / "white.png", "black"), 20)
        ).max()
        <= 1
    )


def write_tiled_planes(file, planes):
    """Writes a big-endian 16-bit RGB TIFF with a plane for each channel, in tiles that overhang its edges."""
    _, height, width = planes.shape
    padded = np.pad(planes, [(0, 0), (0, -height % 32), (0, -width % 48)]).astype(">u2")
    tiles = [
        p[y : y + 32, x : x + 48].tobytes()
        for p in padded
        for y in range(0, height, 32)
        for x in range(0, width, 48)
    ]
    count, size = len(tiles), len(tiles[0])
    lists = struct.pack(f">{2 * count}I", *range(8, 8 + count * size, size), *[size] * count)
    offsets = 8 + count * size
    tags = {
        256: width,
        257: height,
        258: 16,
        262: 2,
        277: 3,
        284: 2,
        322: 48,
        323: 32,
        324: offsets,
        325: offsets + 4 * count,
    }
    entries = b"".join(
        struct.pack(">HHII", tag, 4, count if tag > 323 else 1, value) for tag, value in tags.items()
    )
    directory = struct.pack(">H", len(tags)) + entries + bytes(4)
    file.write_bytes(b"MM\0*" + struct.pack(">I", offsets + len(lists)) + b"".join(tiles) + lists + directory)


def test_deep_pictures_are_stretched_over_the_stored_levels(work, see):
    colour = np.asarray(photo(0))
    grey = 1000 + 2 * colour[..., 0].astype(np.uint16)
    for name, values in {
        "a.png": grey,
        "a.tif": grey,
        "int.tif": grey.astype(np.int32),
        "float.tif": grey.astype(np.float32),
    }.items():
        Image.fromarray(values).save(work.path / name)
        expected = centre_crop(Image.fromarray(colour[..., 0]).convert("RGB"), 20)
        assert np.abs(see([name], levels=[1000, 1510])[0] - expected).max() <= 1, name
    write_tiled_planes(work.path / "tiles.tif", 257 * colour.transpose(2, 0, 1).astype(np.uint16))
    assert np.abs(see(["tiles.tif"])[0] - centre_crop(photo(0), 20)).max() <= 1


@pytest.mark.parametrize(("dtype", "form"), [(np.uint16, "png"), (np.uint16, "tif"), (np.float32, "tif")])
def test_a_narrow_range_is_learned_despite_hot_pixels(work, dtype, form):
    random = np.random.default_rng(0)
    for name, level in ("cool", 1030), ("warm", 1070):
        (work.path / "heat" / name).mkdir(parents=True)
        for i in range(20):
            values = (level + random.integers(0, 7, (32, 32))).astype(dtype)
            values[0, :2] = 0, 65535
            Image.fromarray(values).save(work.path / "heat" / name / f"{i}.{form}")
    run = work.train(config_for("heat"), "--set", "train.epochs=10")
    black, white = run.description["data"]["resize"]["levels"]
    assert 900 < black <= 1030 < 1076 <= white < 1200
    assert work.command("eval", run.folder, "--data", "heat", "--cpu", 1, "--json").json["accuracy"] == 1


@pytest.mark.parametrize("form", ["webp", "tif", "bmp"])
def test_a_truncated_picture_is_named(work, form):
    run = work.train(tiny(data={"shape": [3, 8, 8]}))
    file = work.path / f"cut.{form}"
    photo(0).save(file)
    file.write_bytes(file.read_bytes()[:-200])
    assert f"cut.{form}: it is" in work.command("predict", run.folder, file, "--cpu", 1, code=2).err


@pytest.mark.parametrize(("channels", "loss"), [(3, "mse"), (1, "bce"), (1, "cross_entropy")])
def test_a_model_of_arrays_predicts_on_a_picture(work, channels, loss):
    picture = photo(0, 12, 9)
    picture.save(work.path / "one.png")
    pixels = (
        np.asarray(picture.convert("RGB" if channels == 3 else "L"))
        .reshape(9, 12, channels)
        .transpose(2, 0, 1)
    )
    files = work.arrays("a", np.stack([np.roll(pixels, i) for i in range(20)]), np.arange(20) % 2)
    run = work.train(tiny(data={"format": "npy", "train": files}, train={"loss": loss}))
    for source in ("a-x.npy", "one.png"):
        work.command("predict", run.folder, source, "--cpu", 1, "--output", f"{source}-out.npy")
    np.testing.assert_allclose(
        np.load(work.path / "one.png-out.npy")[0], np.load(work.path / "a-x.npy-out.npy")[0], atol=1e-3
    )


def heat_pictures(folder, levels, dtype=np.uint16, stripe=None):
    random = np.random.default_rng(0)
    for name, level in zip(("cool", "warm"), levels, strict=True):
        (folder / name).mkdir(parents=True)
        for i in range(10):
            values = (level + random.integers(0, 7, (16, 16))).astype(dtype)
            if stripe is not None:
                values[:3] = stripe
            Image.fromarray(values).save(folder / name / f"{i}.tif")
    return config_for(folder.name)


@pytest.mark.parametrize(("dtype", "stripe"), [(np.uint16, 65535), (np.uint16, 0), (np.float32, -9999)])
def test_saturated_and_no_data_pixels_do_not_set_the_range(work, dtype, stripe):
    run = work.train(heat_pictures(work.path / "heat", (1030, 1070), dtype, stripe))
    black, white = run.description["data"]["resize"]["levels"]
    assert 900 < black <= 1030 < 1076 <= white < 1200


def test_stored_levels_are_not_forced_on_other_pictures_in_silence(work):
    base = work.train(heat_pictures(work.path / "heat", (1030, 1130)))
    weights = ["--set", f"model.weights={base.folder}"]
    similar = work.train(heat_pictures(work.path / "similar", (1040, 1100)), *weights)
    other = work.train(heat_pictures(work.path / "other", (3030, 3530)), *weights)
    levels = [run.description["data"]["resize"]["levels"] for run in (base, similar, other)]
    assert levels == [[1030, 1136], [1030, 1136], [3030, 3536]]
    assert "from 1030 to 1136" in work.command("predict", base.folder, "other", "--cpu", 1, code=2).err
    assert "black or white" not in work.command("predict", base.folder, "similar", "--cpu", 1).err
    plain = work.train(config_for(fill(work.path / "pets").name))
    for dtype in np.float32, np.int32:
        Image.fromarray(np.asarray(photo(0).convert("L")).astype(dtype)).save(work.path / "deep.tif")
        assert "black or white" in work.command("predict", plain.folder, "deep.tif", "--cpu", 1, code=2).err
