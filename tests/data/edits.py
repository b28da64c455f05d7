"""Edited copies of an image, as augmentation tools and exports produce them."""

import io

from PIL import Image, ImageEnhance


def rotate_and_crop(image, angle, fraction, offset=0.5):
    width, height = (round(fraction * size) for size in image.size)
    x, y = round(offset * (image.width - width)), round(offset * (image.height - height))
    return image.rotate(angle, Image.Resampling.BILINEAR).crop((x, y, x + width, y + height))


def compress_as_jpeg(image, quality):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer)


def edit_image(image, generator):
    """Apply a random combination of every kind of edit."""
    if generator.random() < 0.7:
        bounds = (-10, 10), (0.82, 0.97), (0.15, 0.85)
        image = rotate_and_crop(image, *(generator.uniform(*each) for each in bounds))
    if generator.random() < 0.5:
        scale = generator.uniform(0.5, 1.3)
        image = image.resize((round(scale * image.width), round(scale * image.height)))
    if generator.random() < 0.6:
        image = image.transpose(generator.randrange(7))
    if generator.random() < 0.6:
        image = ImageEnhance.Brightness(image).enhance(generator.uniform(0.75, 1.25))
        image = ImageEnhance.Contrast(image).enhance(generator.uniform(0.8, 1.2))
    return compress_as_jpeg(image, generator.randint(60, 95))
