// Two services get verdicts with nothing but the stock OpenTelemetry SDK. "checkout" charges
// cards through a faulty provider, and "auditor" looks up what the provider holds.
//
//	otel-effects serve &
//	go run .
//
// OTEL_EXPORTER_OTLP_ENDPOINT sends the spans through a Collector instead. OTEL_EFFECTS_ENDPOINT
// and OTEL_EFFECTS_OPERATOR_TOKEN say how to read the verdicts.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

var processor = cmp.Or(os.Getenv("OTEL_EFFECTS_ENDPOINT"), "http://127.0.0.1:14318")

// A fate is what becomes of one request.
type fate struct{ applied, answered bool }

var (
	fine            = fate{applied: true, answered: true}
	responseLost    = fate{applied: true}
	requestLost     = fate{}
	silentlyDropped = fate{answered: true}
)

// payments stands in for a provider: the ids of its charges, by operation id.
type payments map[string][]string

func (p payments) charge(id string, f fate) error {
	if f.applied {
		p[id] = append(p[id], "ch_"+rand.Text())
	}
	if !f.answered {
		return context.DeadlineExceeded
	}
	return nil
}

func (p payments) lookup(id string) ([]string, error) { return p[id], nil }

var orders = []struct {
	story string
	fates []fate
}{
	{"the response is lost", []fate{responseLost}},
	{"the request is lost", []fate{requestLost}},
	{"a lost response is retried", []fate{responseLost, fine}},
	{"a success is not stored", []fate{silentlyDropped}},
}

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	if err := run(ctx); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	checkout, err := newService(ctx, "checkout")
	if err != nil {
		return err
	}
	auditor, err := newService(ctx, "auditor")
	if err != nil {
		return err
	}

	provider := payments{}
	var operations []operation
	for i, order := range orders {
		// A real id is stored with the order, or derived from it, so that a restart finds it again.
		op := operation{rand.Text(), "charge", fmt.Appendf(nil, `{"order_id": "A%d"}`, i+1)}
		operations = append(operations, op)
		for n, f := range order.fates {
			call := func() error { return provider.charge(op.id, f) }
			if attempt(ctx, checkout.Tracer("example"), op, n+1, call) == nil {
				break
			}
		}
	}

	time.Sleep(2 * settle) // Any sooner, and finding nothing would prove nothing.
	for _, op := range operations {
		probe(ctx, auditor.Tracer("example"), op, provider.lookup)
	}
	for _, service := range []*sdktrace.TracerProvider{checkout, auditor} {
		if err := errors.Join(service.ForceFlush(ctx), service.Shutdown(ctx)); err != nil {
			return fmt.Errorf("sending spans: %w", err)
		}
	}

	for i, op := range operations {
		verdict, err := awaitVerdict(ctx, op.id)
		if err != nil {
			return fmt.Errorf("reading a verdict: %w", err)
		}
		fmt.Printf("%s: %s\n", orders[i].story, verdict)
	}
	return nil
}

func newService(ctx context.Context, name string) (*sdktrace.TracerProvider, error) {
	var options []otlptracehttp.Option
	if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") == "" {
		options = append(options, otlptracehttp.WithEndpointURL(processor+"/v1/traces"))
	}
	exporter, err := otlptracehttp.New(ctx, options...)
	if err != nil {
		return nil, err
	}
	return sdktrace.NewTracerProvider(
		sdktrace.WithBatcher(exporter),
		sdktrace.WithSampler(sdktrace.AlwaysSample()), // Evidence must not be sampled away.
		sdktrace.WithResource(resource.NewSchemaless(attribute.String("service.name", name))),
	), nil
}

// awaitVerdict polls until the verdict rests on the probe, since a Collector delays and reorders.
func awaitVerdict(ctx context.Context, id string) (string, error) {
	beforeTheProbe := []string{"", "indeterminate", "unsafe_retry"}
	for {
		verdict, err := readVerdict(ctx, id)
		if err != nil || !slices.Contains(beforeTheProbe, verdict) {
			return verdict, err
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// readVerdict gives "" for an operation that the processor does not know yet.
func readVerdict(ctx context.Context, id string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, "GET", processor+"/api/v1/operations/"+id, nil)
	if err != nil {
		return "", err
	}
	if token := os.Getenv("OTEL_EFFECTS_OPERATOR_TOKEN"); token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		var described struct{ Verdict string }
		err := json.NewDecoder(response.Body).Decode(&described)
		return described.Verdict, err
	case http.StatusNotFound:
		return "", nil
	default:
		return "", fmt.Errorf("the processor answered %s", response.Status)
	}
}
