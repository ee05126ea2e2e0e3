"""An MLflow model that serves the lcnn model file given as its artifact "model". No pickle."""

import mlflow
import pandas as pd

import lcnn


class LCNNModel(mlflow.pyfunc.PythonModel):
    """Returns the columns of `lcnn predict`: `prediction`, then `p_<class>`."""

    def load_context(self, context):
        self.model = lcnn.load(context.artifacts["model"])

    def predict(self, context, model_input: pd.DataFrame, params=None) -> pd.DataFrame:
        names = [f"p_{label}" for label in self.model.classes_]
        table = pd.DataFrame(self.model.predict_proba(model_input), columns=names)
        table.insert(0, "prediction", self.model.predict(model_input))
        return table


mlflow.models.set_model(LCNNModel())
