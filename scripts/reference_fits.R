#!/usr/bin/env Rscript
# Prints the estimates and standard errors that examples/mixed_model.cpp and examples/ode_fit.cpp compare theirs with.
# Each model is fitted in two ways, whose difference shows how far the figures can be trusted.
# It needs lme4, glmmTMB, deSolve and numDeriv, and takes about a minute.

report <- function(title, fit, other) {
  cat("\n", title, "\n", sprintf("%12.8f %12.8f\n", fit[, 1], fit[, 2]), sep = "")
  gaps <- apply(abs(fit - other) / fit[, 2], 2, max)
  cat(sprintf("the other fit differs by %.0e and %.0e of a standard error\n", gaps[1], gaps[2]))
}

# Of a vector whose elements at `logs` are logarithms, by the delta method.
natural <- function(estimate, covariance, logs = seq_along(estimate)) {
  error <- sqrt(diag(covariance))
  estimate[logs] <- exp(estimate[logs])
  error[logs] <- error[logs] * estimate[logs]
  cbind(estimate, error)
}

model <- cbind(incidence, size - incidence) ~ period + (1 | herd)
tmb <- glmmTMB::glmmTMB(model, lme4::cbpp, binomial)
lme <- lme4::glmer(model, lme4::cbpp, binomial, lme4::glmerControl("bobyqa", tolPwrss = 1e-13))
found <- unlist(lme4::getME(lme, c("theta", "fixef")))
errors <- sqrt(diag(solve(lme@optinfo$derivs$Hessian / 2)))  # that Hessian is the deviance's
report(sprintf("cbpp by glmmTMB, and by lme4: log likelihood %.6f", logLik(tmb)),
       natural(tmb$fit$par, vcov(tmb, full = TRUE), 5), cbind(found, errors)[c(2:5, 1), ])

hares <- c(30.0, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22.0, 25.4, 27.1,
           40.3, 57.0, 76.6, 52.3, 19.5, 11.2, 7.6, 14.6, 16.2, 24.7)
lynxes <- c(4.0, 6.1, 9.8, 35.2, 59.4, 41.7, 19.0, 13.0, 8.3, 9.1, 7.4,
            8.0, 12.3, 19.5, 45.7, 51.1, 29.7, 15.8, 9.7, 10.1, 8.6)
fit_pelts <- function(method) {
  rates <- function(t, y, p) list(y * c(p[1] - p[2] * y[2], p[4] * y[1] - p[3]))
  cost <- function(logs) {
    p <- exp(logs)
    path <- deSolve::ode(p[5:6], 0:20, rates, p, method, rtol = 1e-13, atol = 1e-13, maxsteps = 1e5)[, -1]
    -sum(dlnorm(c(hares, lynxes), log(path), p[7], log = TRUE))
  }
  best <- nlminb(log(c(0.5, 0.025, 0.8, 0.025, 30, 4, 0.5)), cost, function(x) numDeriv::grad(cost, x))
  curvature <- numDeriv::hessian(cost, best$par, method.args = list(d = 0.01))
  list(table = natural(best$par, solve(curvature)), log_likelihood = -best$objective)
}
pelts <- fit_pelts("lsoda")
report(sprintf("pelts by deSolve's lsoda, and by its ode45: log likelihood %.6f", pelts$log_likelihood),
       pelts$table, fit_pelts("ode45")$table)
