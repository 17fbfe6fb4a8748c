"""The methods of a study that estimate causal effects."""

from typing import Any

from selbias.analysis.estimates import Estimates
from selbias.results.result import Result


class Effects(Estimates):
    """Average effects of a treatment."""

    def effect(
        self,
        treatment: str,
        outcome: str,
        *,
        adjust: Any = None,
        by: str | None = None,
        treated: Any = None,
        weighting: Any = None,
    ) -> Result:
        """Estimate the population's average effect of a yes-or-no treatment.

        This is the mean outcome if everyone were treated, less that if nobody were. It is doubly
        robust: it is right if the chances of treatment and of selection are modelled rightly, or
        if the outcome is. Where nobody was lost, build the study from the data alone.

        Parameters
        ----------
        treatment, outcome : str
            The treatment has two values, and needs to be known for the selected alone.
        adjust : str or list of str, optional
            The confounders; ``[]`` if the treatment was randomised. A graph finds them, or tests
            those given.
        by : str, optional
            A column of groups from before the treatment. The result then has an effect for each,
            and ``contrasts``.
        treated : optional
            The value that counts as treated, unless that is 1, True or yes.
        weighting : str or object, optional
            How to fit the chance of treatment, as for `Study`. By default, ``"logistic"``.

        Returns
        -------
        Result
            With the part ``means``, and for a yes-or-no outcome ``risk_ratio`` and
            ``odds_ratio``. The parts ``treated`` and ``untreated`` are the two means again, each
            with the diagnostics and plots of its arm's overlap and balance. ``uncorrected`` is
            the plain difference among the selected.

        Raises
        ------
        NotRecoverableError
            If the graph shows confounding or selection that no measured columns undo.
        OverlapError
            If some people had no real chance of selection, or of one of the treatments.
        DataError, GraphError
            If a column cannot be used, or `adjust` holds something that the treatment changes.

        References
        ----------
        Bang and Robins, *Doubly Robust Estimation in Missing Data and Causal Inference Models*.
        Correa, Tian and Bareinboim, *Generalized Adjustment Under Confounding and Selection
        Biases*.

        Examples
        --------
        >>> import numpy as np, pandas as pd, selbias as sb
        >>> age, luck, noise = np.random.default_rng(0).normal(size=(3, 2000))
        >>> drug = age + luck > 0
        >>> data = pd.DataFrame({"age": age, "drug": drug, "pain": age - 2 * drug + noise / 2})
        >>> effect = sb.Study(data).effect("drug", "pain", adjust=["age"])
        >>> round(effect.estimate), round(effect.uncorrected)
        (-2, -1)
        """
        from selbias.analysis.effect_question import effect

        return effect(
            self._setup,
            treatment,
            outcome,
            adjust=adjust,
            by=by,
            treated=treated,
            weighting=weighting,
        )
