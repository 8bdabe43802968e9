"""Images reach the model upright, as PNG or JPEG."""

import io
import sys

import pillow_heif
import pytest
from PIL import Image

import lmstudio_ops as ops
from lmstudio_ops.testing import SimModel
from tests.documents.making import photo

pillow_heif.register_heif_opener()


@pytest.fixture
def sim(serve):
    return serve(SimModel("eyes", vision=True), reads_webp=False)


def seen(sim, lm, image):
    lm.chat("Go.", model="eyes", images=[image])
    return [Image.open(io.BytesIO(data)) for data in sim.requests[-1].history[-1].images]


def is_red(image, x, y):
    red, _, blue = image.convert("RGB").getpixel((x, y))
    return red > 200 > 60 > blue


@pytest.mark.parametrize("format", ["HEIF", "AVIF", "WEBP", "GIF", "TIFF", "BMP"])
def test_other_formats_are_converted(sim, lm, here, format):
    (here / "photo").write_bytes(photo(format))
    for given in ("photo", photo(format)):
        (image,) = seen(sim, lm, given)
        assert (image.format in ("PNG", "JPEG"), image.size) == (True, (40, 20))
        assert (is_red(image, 5, 10), is_red(image, 35, 10)) == (True, False)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize(("orientation", "is_red_on_top"), [(6, True), (8, False)])
def test_a_photo_is_turned_upright(sim, lm, format, orientation, is_red_on_top):
    (image,) = seen(sim, lm, photo(format, orientation=orientation))

    assert (image.size, is_red(image, 10, 5)) == ((20, 40), is_red_on_top)
    assert not image.getexif()


@pytest.mark.parametrize(
    "data", [photo("PNG"), photo("JPEG"), photo("JPEG", orientation=1)], ids=len
)
def test_an_upright_png_or_jpeg_is_sent_as_it_is_with_no_extra(sim, lm, monkeypatch, data):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    lm.chat("Go.", model="eyes", images=data)
    assert sim.requests[-1].history[-1].images == (data,)


def test_one_that_needs_turning_names_the_extra(lm, monkeypatch):
    data = photo("JPEG", orientation=6)
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(ops.UnsupportedError, match=r"extra \[files\]"):
        lm.chat("Go.", model="eyes", images=data)


def test_every_page_of_a_tiff_is_sent(sim, lm):
    pages = photo("TIFF", save_all=True, append_images=[Image.new("1", (7, 7))])

    assert [image.size for image in seen(sim, lm, pages)] == [(40, 20), (7, 7)]


@pytest.mark.parametrize(
    ("image", "format", "grey"),
    [(Image.new("RGBA", (4, 4)), "WEBP", 255), (Image.new("I;16", (4, 4), 32_768), "TIFF", 127)],
    ids=["transparent is white", "16 bits are scaled"],
)
def test_colours_are_kept(sim, lm, image, format, grey):
    file = io.BytesIO()
    image.save(file, format)

    assert seen(sim, lm, file.getvalue())[0].getpixel((0, 0)) == (grey,) * 3


def test_a_damaged_or_huge_image_says_so(lm):
    with pytest.raises(ops.InvalidInputError, match="damaged"):
        lm.chat("Go.", model="eyes", images=photo("BMP")[:100])
    huge = bytearray(photo("BMP"))
    huge[18:26] = (50_000).to_bytes(4, "little") * 2
    with pytest.raises(ops.InvalidInputError, match="too many pixels"):
        lm.chat("Go.", model="eyes", images=bytes(huge))


def test_a_fax_is_sent_in_the_shape_of_its_page(sim, lm):
    file = io.BytesIO()
    Image.new("1", (200, 140), 1).save(file, "TIFF", dpi=(200, 100))

    assert [image.size for image in seen(sim, lm, file.getvalue())] == [(200, 280)]
