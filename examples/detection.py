"""Boxes and instance masks that follow an image's random crop and flip. Needs the image extra.

The records have the layout of TensorFlow's Object Detection API, and the targets that of
torchvision's Mask R-CNN.
"""

import io
import tempfile

import numpy as np
import PIL.Image
import torch

import tf2torch

SIZE = 128
CROP = tf2torch.RandomCrop(area=(0.3, 1), flip=True)
SIDES = [f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax")]

FEATURES = {
    "image/encoded": tf2torch.Image(SIZE, CROP),
    "image/object/mask": tf2torch.VarLen(tf2torch.Mask(SIZE, CROP)),  # one PNG for each object
    "image/object/class/label": tf2torch.VarLen(torch.int64),
    "image/object/bbox/xmin": tf2torch.VarLen(torch.float32),
    "image/object/bbox/ymin": tf2torch.VarLen(torch.float32),
    "image/object/bbox/xmax": tf2torch.VarLen(torch.float32),
    "image/object/bbox/ymax": tf2torch.VarLen(torch.float32),
    "crop": tf2torch.CropBox("image/encoded"),
}


def follow(boxes, crop):
    """From [n, 4] of x, y, x, y in fractions of the stored image, to pixels of the cropped one."""
    top, left, bottom, right = crop
    xs = (boxes[:, [0, 2]] - left) / (right - left)
    ys = (boxes[:, [1, 3]] - top) / (bottom - top)
    # A flipped crop has a negative width, which exchanges a box's left and right.
    moved = torch.stack([xs.amin(dim=1), ys[:, 0], xs.amax(dim=1), ys[:, 1]], dim=1)
    return moved.clamp(0, 1) * SIZE


def with_targets(batch):
    targets = []
    for row, crop in enumerate(batch["crop"]):
        boxes = follow(torch.stack([batch[side][row] for side in SIDES], dim=1), crop)
        visible = (boxes[:, 2:] - boxes[:, :2] >= 1).all(dim=1)
        targets.append(
            {
                "boxes": boxes[visible],
                "labels": batch["image/object/class/label"][row][visible],
                "masks": batch["image/object/mask"][row][visible].to(torch.uint8),
            }
        )
    return batch["image/encoded"], targets


def loader_of(path):
    dataset = tf2torch.TFRecordDataset(
        path, FEATURES, batch_size=8, shuffle=True, transform=with_targets
    )
    return tf2torch.Loader(dataset)


def main(folder):
    path = f"{folder}/scenes"
    write_scenes(path, 32)
    inside = total = objects = 0
    for _images, targets in loader_of(path):
        for target in targets:
            for box, mask in zip(target["boxes"], target["masks"], strict=True):
                left, top, right, bottom = box.round().int().tolist()
                inside += int(mask[top:bottom, left:right].sum())
                total += int(mask.sum())
                objects += 1
    print(f"{objects} objects. Their masks' pixels that lie in their boxes: {inside / total:.1%}")


# The rest makes the sample data.


def write_scenes(path, count):
    rng = np.random.default_rng(0)
    with tf2torch.TFRecordWriter(path) as writer:
        for _ in range(count):
            writer.write(make_scene(rng))


def make_scene(rng):
    """Up to three rectangles. One of class 1, 2 or 3 fills the red, green or blue channel."""
    height, width = rng.integers(100, 200, size=2)
    image = np.zeros((height, width, 3), np.uint8)
    labels = rng.permutation([1, 2, 3])[: rng.integers(4)]
    boxes = np.zeros((len(labels), 4))
    masks = []
    for number, label in enumerate(labels):
        left, top = rng.integers(width - 50), rng.integers(height - 50)
        right, bottom = left + rng.integers(20, 50), top + rng.integers(20, 50)
        image[top:bottom, left:right, label - 1] = 255
        boxes[number] = left / width, top / height, right / width, bottom / height
        masks.append(png(image[..., label - 1] // 255))

    record = {
        "image/encoded": png(image),
        "image/object/mask": masks,
        "image/object/class/label": labels,
    }
    for column, side in enumerate(SIDES):
        record[side] = boxes[:, column]
    return record


def png(pixels):
    encoded = io.BytesIO()
    PIL.Image.fromarray(pixels).save(encoded, "PNG")
    return encoded.getvalue()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
