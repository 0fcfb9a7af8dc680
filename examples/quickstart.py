"""Trains a classifier on a few support tickets, predicts with it, and saves it quantized."""

from pathlib import Path

import ftrs

model = ftrs.train_supervised(Path(__file__).with_name("tickets.txt"))

for text in ["Why was my card charged again?", "The package never arrived", "I can't sign in"]:
    (label,), (probability,) = model.predict(text)
    print(f"{ftrs.decode_label(label):9} {probability:.2f}  {text}")

model.quantize(cutoff=2000)
model.save_model("tickets.ftz")
print(f"Saved tickets.ftz ({Path('tickets.ftz').stat().st_size // 1000} kB)")
