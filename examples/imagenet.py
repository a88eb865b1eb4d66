"""ImageNet's training and evaluation recipes. Needs the image extra.

    python examples/imagenet.py ['imagenet/train-*' 'imagenet/validation-*']

The files are those of TensorFlow's build_imagenet_data.py. Without any, it makes a few.
"""

import io
import sys
import tempfile

import numpy as np
import PIL.Image
import torch

import tf2torch

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

# torchvision's RandomResizedCrop(224) and RandomHorizontalFlip()
TRAINING = tf2torch.Image(224, tf2torch.RandomCrop(flip=True))
# torchvision's Resize(256) and CenterCrop(224), in one resizing
EVALUATION = tf2torch.Image(224, tf2torch.CenterCrop(224 / 256))


def normalize(batch):
    """Runs on the device, so images cross to it as uint8, a quarter of the size of floats."""
    images = batch["image/encoded"] / 255
    mean, std = (images.new_tensor(values).view(3, 1, 1) for values in (MEAN, STD))
    return (images - mean) / std, batch["image/class/label"] - 1  # which are stored from 1


def loader_of(paths, training, batch_size=256):
    features = {
        "image/encoded": TRAINING if training else EVALUATION,
        "image/class/label": tf2torch.Fixed(torch.int64),
    }
    # In evaluation, no rank may repeat an image to keep in step with the others.
    dataset = tf2torch.TFRecordDataset(
        paths, features, batch_size=batch_size, shuffle=training, drop_last=training, even=training
    )
    return tf2torch.Loader(dataset, transform=normalize)


def write_images(path, count):
    rng = np.random.default_rng(0)
    with tf2torch.TFRecordWriter(path) as writer:
        for label in range(1, count + 1):
            colours = PIL.Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8))
            image = colours.resize(rng.integers(260, 500, size=2).tolist(), PIL.Image.BICUBIC)
            image.save(encoded := io.BytesIO(), "JPEG", quality=90)
            writer.write({"image/encoded": encoded.getvalue(), "image/class/label": label})
    return path


def main(train_paths, validation_paths, batch_size=256):
    for name, paths in {"Training": train_paths, "Evaluation": validation_paths}.items():
        loader = loader_of(paths, name == "Training", batch_size)
        images, labels = next(iter(loader))
        print(
            f"{name}: {len(loader)} batches of {tuple(images.shape)}, with a mean of "
            f"{images.mean():.2f} and labels from {labels.min()} to {labels.max()}"
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        main(*sys.argv[1:3])
    else:
        with tempfile.TemporaryDirectory() as folder:
            main(*[write_images(f"{folder}/images", 32)] * 2, batch_size=16)
