"""The peer of serving.py: the same predict route, with FastAPI and a fork of fastText.

The handler is a coroutine, which avoids FastAPI's thread pool, and the response is not validated.
"""

import importlib
import os

from fastapi import FastAPI
from fastapi.responses import JSONResponse
from pydantic import BaseModel

app = FastAPI()
model = importlib.import_module(os.environ["FASTTEXT_MODULE"]).load_model(os.environ["MODEL_PATH"])


class PredictRequest(BaseModel):  # type: ignore[misc]
    texts: list[str]
    k: int = 1
    threshold: float = 0.0


async def predict(request: PredictRequest) -> JSONResponse:
    results = model.predict(request.texts, request.k, request.threshold)
    predictions = [
        {
            "labels": [label.removeprefix("__label__") for label in labels],
            "probabilities": probabilities.tolist(),
        }
        for labels, probabilities in zip(*results, strict=True)
    ]
    return JSONResponse({"predictions": predictions})


app.add_api_route("/v1/models/m/predict", predict, methods=["POST"])
