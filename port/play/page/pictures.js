// Pictures that the player chooses, drops or pastes.

export function offerPictures(input, textBox, use) {
  input.onchange = () => {
    use(input.files[0]);
    input.value = ""; // so that the same file can be chosen again
  };
  addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
  addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    use(event.dataTransfer.files[0]);
  });
  addEventListener("paste", ({ clipboardData, target }) => {
    // Office programs put a picture of the text beside the text.
    if (target !== textBox || !clipboardData.types.includes("text/plain")) use(clipboardData.files[0]);
  });
}

// Gives what went wrong, or "".
export async function upload(file, name) {
  try {
    const response = await fetch("picture", { method: "POST", body: file });
    return response.ok ? "" : `${name}: ${await response.text()}`;
  } catch {
    return `${name} could not be sent. It may be a folder, or too large.`;
  }
}

// A copy of the server's uploaded picture, for a restart. It is fetched, since this page may not be the one that sent it.
export class KeptUpload {
  file = null; // a promise of the file, or of null

  #checksum = null;

  follow(picture) {
    if (picture?.source !== "upload" || picture.checksum === this.#checksum) return;
    this.#checksum = picture.checksum;
    this.file = fetch("picture")
      .then((response) => (response.ok ? response.blob() : Promise.reject()))
      .catch(() => (this.#checksum = null));
  }
}
