"""From traces to ΔF/F and spikes."""
