"""Fine-tune a small pretrained transformer, with and without weight averaging.

Needs `pip install transformers`, and downloads the model (about 90 MB) from Hugging Face. The
reviews are made from templates and model-labelled word lists. The test reviews use adjectives that
training never saw, so only what the model learnt in pretraining can get them right.
"""

from itertools import product

import numpy as np
from sklearn.metrics import log_loss
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from sklearn_estop import EarlyStoppingClassifier

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ADJECTIVES = {
    "positive": "great lovely superb pleasant charming excellent delightful wonderful splendid "
    "brilliant enjoyable fantastic marvellous impressive admirable flawless terrific memorable",
    "negative": "awful dreadful poor dull nasty terrible boring horrible lousy mediocre tedious "
    "miserable annoying shoddy dismal unpleasant disappointing forgettable",
}
SUBJECTS = ["film", "meal", "hotel", "concert"]
TEMPLATES = ["The {} was {}.", "We all found the {} rather {}."]

tokenizer = AutoTokenizer.from_pretrained(MODEL)


def reviews(which):
    rows = [
        (template.format(subject, adjective), label, adjective)
        for label, words in ADJECTIVES.items()
        for adjective, subject, template in product(words.split()[which], SUBJECTS, TEMPLATES)
    ]
    texts, labels, adjectives = zip(*rows, strict=True)
    # A dict of arrays reaches the module as keyword arguments.
    tokens = dict(tokenizer(list(texts), padding=True, return_tensors="np"))
    return tokens, np.array(labels), np.array(adjectives)


def pretrained(n_outputs):
    return AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=n_outputs)


X, y, adjectives = reviews(slice(12))
X_test, y_test, _ = reviews(slice(12, None))

for averaging in (True, False):
    clf = EarlyStoppingClassifier(
        pretrained,
        validation_fraction=0.25,
        patience=3,
        min_delta=0.01,
        weight_averaging=averaging,
        random_state=0,
    )
    clf.fit(X, y, groups=adjectives)  # validation, too, is on unseen adjectives
    print(f"weight_averaging={averaging}: {clf.stop_message_}")
    loss = log_loss(y_test, clf.predict_proba(X_test))
    print(f"Test accuracy {clf.score(X_test, y_test):.3f}, log loss {loss:.3f}")
