package model

// Whisper's encoder takes a clip of 30 seconds, which is always the same number of frames. The tokens are those of
// its decoder.

// whisperBlock returns a block of the "encoder" or of the "decoder", but for the decoder's cross attention.
func whisperBlock(stack string) sublayer {
	return func(b *builder) {
		heads := whisperHeads(b, stack)
		b.add("q", b.hidden(), heads, true)
		b.add("k", b.hidden(), heads, false)
		b.add("v", b.hidden(), heads, true)
		b.add("out", heads, b.hidden(), true)
		b.addUngatedMLP("", b.size(stack+"_ffn_dim"), true)
	}
}

func whisperCrossAttention(b *builder) {
	heads := whisperHeads(b, "decoder")
	b.add("cross_q", b.hidden(), heads, true)
	runOnFrames(b, b.add("cross_k", b.hidden(), heads, false))
	runOnFrames(b, b.add("cross_v", b.hidden(), heads, true))
	b.add("cross_out", heads, b.hidden(), true)
}

func whisperDecoder(b *builder) {
	b.addBlocks("model.decoder.layers", "decoder_layers", all(whisperBlock("decoder"), whisperCrossAttention))
	b.addHead(false)
}

func whisperHeads(b *builder, stack string) features {
	key := stack + "_attention_heads"
	hidden, heads := b.size("hidden_size"), b.size(key)
	if hidden%heads != 0 {
		b.failf("d_model is %d, which %d heads cannot share", hidden, heads)
	}
	return features{b.units(key, hidden/heads)}
}

func runOnFrames(b *builder, w *weight) { w.fixedRows = b.size("max_source_positions") }
