// Prints the embedding of raw float32 PCM from standard input:
//   ffmpeg -i clip.wav -ac 1 -ar 24000 -f f32le - | embed encoder.gguf
#include <voxrecipe.h>

#include <cstdio>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: embed MODEL.gguf < PCM\n", stderr);
    return 2;
  }
  const voxrecipe::Checked model = voxrecipe::check_file(argv[1]);
  if (!model.encoder) {
    std::fputs(voxrecipe::to_text(model.report).c_str(), stderr);
    return 1;
  }

  std::vector<float> pcm;
  for (float sample; std::fread(&sample, sizeof sample, 1, stdin) == 1;) pcm.push_back(sample);
  const auto voice = model.encoder->embed(pcm.data(), pcm.size(), /*threads=*/2);
  if (!voice) {
    std::fprintf(stderr, "%s\n", voice.error.c_str());
    return 1;
  }
  for (const float value : voice.value) std::printf("%.9g\n", value);
}
