package main

import (
	"context"
	"encoding/json"
	"os"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
)

// The longest that a request can stay in flight and then become visible at the provider.
const settle = 200 * time.Millisecond

// An operation is one intended effect. Every attempt at it, and every probe, carries its id.
type operation struct {
	id        string
	tool      string
	arguments json.RawMessage
}

// attempt makes one call, and records what the caller saw.
func attempt(ctx context.Context, tracer trace.Tracer, op operation, number int, call func() error) error {
	hash, err := RequestHash(op.tool, op.arguments, os.Getenv("OTEL_EFFECTS_HASH_KEY"))
	if err != nil {
		return err
	}
	_, span := tracer.Start(ctx, "execute_tool "+op.tool, trace.WithAttributes(
		attribute.String("gen_ai.operation.name", "execute_tool"),
		attribute.String("gen_ai.tool.name", op.tool),
		attribute.String("effect.kind", "attempt"),
		attribute.String("effect.operation.id", op.id),
		attribute.String("effect.tool.class", "one_shot"),
		attribute.String("effect.request.hash", hash),
		attribute.Int("effect.attempt", number),
		attribute.Float64("effect.contract.settle", settle.Seconds()),
		attribute.Bool("effect.contract.probed", true),
	))
	defer span.End()

	transport := "ok"
	if err = call(); err != nil {
		// Either may have applied. Say "rejected" only if the provider vouches that nothing did.
		transport = "error"
		if os.IsTimeout(err) {
			transport = "no_response"
		}
		span.SetStatus(codes.Error, "")
	}
	span.SetAttributes(attribute.String("effect.transport", transport))
	return err
}

// probe asks the provider which effects it holds for an operation, and records the answer.
func probe(ctx context.Context, tracer trace.Tracer, op operation, lookup func(id string) ([]string, error)) {
	_, span := tracer.Start(ctx, "effect.probe "+op.tool, trace.WithAttributes(
		attribute.String("gen_ai.tool.name", op.tool),
		attribute.String("effect.kind", "probe"),
		attribute.String("effect.operation.id", op.id),
		attribute.String("effect.probe.authority", "authoritative"),
	))
	defer span.End()

	refs, err := lookup(op.id)
	if err != nil {
		span.SetStatus(codes.Error, "") // With no count: a failed lookup is not a zero.
		return
	}
	span.SetAttributes(
		attribute.Int("effect.probe.matches", len(refs)),
		attribute.StringSlice("effect.probe.refs", refs),
	)
}
