//! Reads Prometheus, Mimir, Thanos and VictoriaMetrics.
