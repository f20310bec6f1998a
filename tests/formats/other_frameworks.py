"""Trains small models in other frameworks, and saves them in the working directory.

Each has 3 inputs. NAME.expected.npy is the framework's own result for x.npy.
"""

import joblib
import keras
import numpy as np
import tensorflow as tf
import xgboost
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

keras.utils.set_random_seed(0)
x = np.random.default_rng(0).random((200, 3), "float32")
y = x[:, :2] - x[:, 1:]
np.save("x.npy", x)

layers = [keras.layers.Dense(16, "tanh"), keras.layers.BatchNormalization(), keras.layers.Dense(2)]
network = keras.Sequential([keras.Input((3,)), *layers])
network.compile("adam", "mse")
network.fit(x, y, epochs=3, verbose=0)
network.save("keras.keras")
network.save("keras.h5")
network.export("keras.saved", verbose=False)
with open("keras.tflite", "wb") as file:
    file.write(tf.lite.TFLiteConverter.from_saved_model("keras.saved").convert())
np.save("keras.expected.npy", network.predict(x, verbose=0))

regressor = make_pipeline(
    StandardScaler(), MLPRegressor(hidden_layer_sizes=(8,), max_iter=20, random_state=0)
)
joblib.dump(regressor.fit(x, y[:, 0]), "regressor.joblib", compress=3)
np.save("regressor.expected.npy", regressor.predict(x)[:, None])

classifier = LogisticRegression().fit(x, np.array(["rain", "hail", "snow"])[x.argmax(1)])
joblib.dump(classifier, "classifier.joblib")
np.save("classifier.expected.npy", classifier.predict_proba(x))

trees = xgboost.XGBRegressor(n_estimators=5).fit(x, y[:, 0])
trees.save_model("trees.ubj")
joblib.dump(trees, "trees.joblib")
np.save("trees.expected.npy", trees.predict(x)[:, None])
