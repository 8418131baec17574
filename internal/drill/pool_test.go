package drill

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestPoolAdmitsWhatFits(t *testing.T) {
	for name, c := range map[string]struct {
		limit      string
		jobs       int
		alone      bool
		wantRounds int
	}{
		"all fit":            {limit: "100Mi", wantRounds: 1},
		"two fit":            {limit: "500Mi", wantRounds: 3},
		"none fits":          {limit: "4Gi", wantRounds: 6},
		"three jobs":         {limit: "100Mi", jobs: 3, wantRounds: 2},
		"each must be alone": {limit: "100Mi", alone: true, wantRounds: 6},
	} {
		synctest.Test(t, func(t *testing.T) {
			limits := corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(c.limit)}
			app := corev1.Container{Resources: corev1.ResourceRequirements{Limits: limits}}
			pod := &corev1.PodSpec{Containers: []corev1.Container{app}}
			pool, began := NewPool(1<<30, c.jobs), time.Now()
			var wg sync.WaitGroup
			for range 6 {
				wg.Go(func() {
					release, err := pool.Admit(t.Context(), pod, c.alone)
					if err != nil {
						t.Error(err)
						return
					}
					time.Sleep(time.Second)
					if crowded := release(); crowded != (c.wantRounds < 6) {
						t.Errorf("%s: crowded is %v", name, crowded)
					}
				})
			}
			if wg.Wait(); time.Since(began) != time.Duration(c.wantRounds)*time.Second {
				t.Errorf("%s: six pods of a second took %v", name, time.Since(began))
			}
		})
	}
}
