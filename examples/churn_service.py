"""An HTTP service that returns each row's prediction, probabilities and reasons.

    python examples/churn_service.py churn.lcnn

It listens on the loopback interface only, and has no authentication.
"""

import sys
from typing import Annotated, Any

import uvicorn
from fastapi import Body, FastAPI, HTTPException

import lcnn

MAX_ROW_COUNT = 1000

type Row = dict[str, str | float | int | bool | None]


def create_app(model_path: str) -> FastAPI:
    """Load the model once, and return the application that serves it."""
    model, app = lcnn.load(model_path), FastAPI(title="Churn")
    class_names = [str(label) for label in model.classes_]

    @app.post("/predict")
    def predict_rows(
        rows: Annotated[list[Row], Body(min_length=1, max_length=MAX_ROW_COUNT)],
    ) -> list[dict[str, Any]]:
        try:
            labels, explanation = model.predict(rows), lcnn.explain(model, rows)
        except ValueError as error:  # An absent column, or a cell of the wrong type.
            raise HTTPException(422, str(error)) from error
        return [
            {
                "prediction": label,
                "probabilities": dict(zip(class_names, probabilities, strict=True)),
                "reasons": [str(reason) for reason in reasons],
            }
            for label, probabilities, reasons in zip(
                labels.tolist(),
                explanation.probabilities.tolist(),
                explanation.list_reasons(3),
                strict=True,
            )
        ]

    return app


if __name__ == "__main__":
    uvicorn.run(create_app(sys.argv[1]), host="127.0.0.1", port=8000)
