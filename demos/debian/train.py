"""Trains a classifier of handwritten digits and saves it, or loads it and tries it on others."""

import sys

import joblib
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

action, path = sys.argv[1:]
images, unseen, digits, answers = train_test_split(*load_digits(return_X_y=True), random_state=0)
if action == "train":
    model = make_pipeline(PCA(30, random_state=0), RandomForestClassifier(random_state=0, n_jobs=2))
    joblib.dump(model.fit(images, digits), path)
    print(f"Trained on {len(digits)} images, and saved the model.")
else:
    print(
        f"The saved model reads {joblib.load(path).score(unseen, answers):.0%} of {len(answers)} new images correctly."
    )
