"""Trains PECOS XR-Linear at its defaults, in a separate environment, and prints JSON results."""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from pecos.xmc import Indexer, LabelEmbeddingFactory
from pecos.xmc.xlinear.model import XLinearModel
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import MultiLabelBinarizer


def main(train: dict[str, Any], test: dict[str, Any]) -> None:
    start = time.perf_counter()
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True, dtype=np.float32)
    binarizer = MultiLabelBinarizer(sparse_output=True)
    features = vectorizer.fit_transform(train["texts"]).sorted_indices()
    targets = binarizer.fit_transform(train["labels"]).astype(np.float32).sorted_indices()
    clusters = Indexer.gen(LabelEmbeddingFactory.create(targets, features, method="pifa"))
    model = XLinearModel.train(features, targets, C=clusters)
    metrics = {"training": time.perf_counter() - start}
    with tempfile.TemporaryDirectory() as directory:
        model.save(directory)
        metrics["MB"] = sum(path.stat().st_size for path in Path(directory).rglob("*")) / 1e6
        model = XLinearModel.load(directory, is_predict_only=True)
    start = time.perf_counter()
    scores = model.predict(vectorizer.transform(test["texts"]).sorted_indices(), only_topk=5)
    metrics["prediction"] = time.perf_counter() - start
    top_labels = [binarizer.classes_[row.indices[np.argsort(-row.data)]].tolist() for row in scores]
    print(json.dumps({"metrics": metrics, "top_labels": top_labels}))


if __name__ == "__main__":
    main(*json.load(sys.stdin))
