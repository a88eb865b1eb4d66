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
    **dict.fromkeys(SIDES, tf2torch.VarLen(torch.float32)),
    "crop": tf2torch.CropBox("image/encoded"),
}


def follow(boxes, crop):
    """From [n, 4] of x, y, x, y in fractions of the stored image, to pixels of the cropped one."""
    top, left, bottom, right = crop
    origin, extent = torch.stack([left, top]), torch.stack([right - left, bottom - top])
    corners = ((boxes.view(-1, 2, 2) - origin) / extent).clamp(0, 1) * SIZE
    # A flipped crop has a negative width, which mirrors the corners and so exchanges them.
    return corners.sort(dim=1).values.flatten(1)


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


def png(pixels):
    PIL.Image.fromarray(pixels).save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()


def write_scenes(path, count):
    """Up to three rectangles each. One of class 1, 2 or 3 fills the red, green or blue channel."""
    rng = np.random.default_rng(0)
    with tf2torch.TFRecordWriter(path) as writer:
        for _ in range(count):
            height, width = rng.integers(100, 200, size=2)
            image = np.zeros((height, width, 3), np.uint8)
            labels, boxes = 1 + rng.permutation(3)[: rng.integers(4)], []
            for label in labels:
                x, y = rng.integers(width - 50), rng.integers(height - 50)
                right, bottom = rng.integers(20, 50, size=2) + np.array([x, y])
                image[y:bottom, x:right, label - 1] = 255
                boxes.append([x / width, y / height, right / width, bottom / height])
            writer.write(
                {
                    "image/encoded": png(image),
                    "image/object/mask": [png(image[..., label - 1] // 255) for label in labels],
                    "image/object/class/label": labels,
                    **dict(zip(SIDES, np.reshape(boxes, (-1, 4)).T, strict=True)),
                }
            )
    return path


def loader_of(path):
    dataset = tf2torch.TFRecordDataset(
        path, FEATURES, batch_size=8, shuffle=True, transform=with_targets
    )
    return tf2torch.Loader(dataset)


def main(folder):
    inside = total = objects = 0
    for _, targets in loader_of(write_scenes(f"{folder}/scenes", 32)):
        for target in targets:
            for box, mask in zip(target["boxes"], target["masks"], strict=True):
                left, top, right, bottom = box.round().int().tolist()
                inside += int(mask[top:bottom, left:right].sum())
                total, objects = total + int(mask.sum()), objects + 1
    print(f"{objects} objects. Their masks' pixels that lie in their boxes: {inside / total:.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
