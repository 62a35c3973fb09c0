"""The direct solver for a table with a large category, whose levels are eliminated first.

No row has two levels of one category, so their block of the Hessian is diagonal. Only the Schur
complement of that block is factorised, as in packages for fixed effects, and by the theorem of
Frisch, Waugh and Lovell. The "terms" are the intercept, and then the coefficients.
"""
